"""HOG's cell size: small cells tell more windows apart, and large ones forgive a shift."""

import torch
from lab import canvas, main, sample_photograph, show, show_hog, windows

from torchfeat import HOG, Grayscale
from torchfeat.functional import nearest

SIZE, CELLS, SHIFTS = 64, (4, 8, 16, 32), (0, 4, 8)


def experiment():
    """Return for each shift and cell size the share of noisy windows whose nearest neighbour is their original."""
    torch.manual_seed(0)
    squares = Grayscale()(windows(SIZE + max(SHIFTS), 40))
    noisy, found = (squares + 0.01 * torch.randn_like(squares)).clamp(0, 1), {shift: {} for shift in SHIFTS}
    for cell in CELLS:
        hog = HOG(cell_size=cell, vector=True)
        known = hog(squares[..., :SIZE, :SIZE])
        for shift in SHIFTS:
            answers = nearest(hog(noisy[..., shift : shift + SIZE, shift : shift + SIZE]), known)[:, 0]
            found[shift][cell] = answers.eq(torch.arange(len(known))).float().mean().item()
    return found


def draw(found):
    figure, face = canvas(9.5, 4.8), sample_photograph("astronaut.png")[:, 24:216, 128:320]
    top, bottom = figure.subfigures(2, 1, height_ratios=(2.2, 2.6))
    first, *others = top.subplots(1, 1 + len(CELLS))
    show(first, face, "192 x 192 pixels")
    for axes, cell in zip(others, CELLS, strict=True):
        show_hog(axes, face, HOG(cell_size=cell), f"cell_size={cell}", width=cell**0.5 / 2.5)
    for axes, (shift, shares) in zip(bottom.subplots(1, len(SHIFTS), sharey=True), found.items(), strict=True):
        colors = ["C1" if share == max(shares.values()) else "C0" for share in shares.values()]
        axes.bar_label(axes.bar(list(map(str, shares)), shares.values(), color=colors), fmt="{:.0%}")
        axes.set(xlabel="cell_size", yticks=[], ylim=(0, 1.1))
        axes.set_title(f"Recognised after a shift of {shift} pixels" if shift else "Recognised in place", fontsize=11)
    return figure


if __name__ == "__main__":
    main(experiment, draw, "hog_cell_size.jpg")
