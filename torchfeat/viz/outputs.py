"""Whatever a stage gives for one image."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.core.reshape import resize
from torchfeat.viz.canvas import panels, show_image, wrapped

_MOST_PLANES, _MOST_BARS, _FINEST = 12, 40, 900


def features(values: Tensor, names: Sequence[str] = ()) -> Figure:
    """Show a vector `(D,)`, with any names of its entries, or the channels of a map `(D, ...)` that vary most."""
    values = values.detach().cpu().float()
    if values.ndim == 1:
        return _vector(values, names)
    planes = values[None] if values.ndim == 2 else values.flatten(0, -3)
    chosen = planes.flatten(1).var(1, correction=0).argsort(descending=True)[:_MOST_PLANES].sort().values.tolist()
    aspect = min(max(planes.shape[1] / planes.shape[2], 0.3), 2)
    inches = {1: 5.5, 2: 4, 3: 3.2}.get(len(chosen), 2.6)
    figure, grid = wrapped(len(chosen), 4, inches + 0.6, inches * aspect + 0.4)
    for axes, index in zip(grid, chosen, strict=True):
        plane = planes[index]
        limit, is_signed = plane.abs().max().item() or 1, bool(plane.min() < 0)
        if (factor := max(plane.shape) // _FINEST) > 1:
            plane = resize(plane[None, None], (-(-len(plane) // factor), -(-plane.shape[1] // factor)))[0, 0]
        shown = axes.imshow(plane.numpy(), "RdBu_r" if is_signed else "magma", vmin=-limit * is_signed, vmax=limit)
        shown.set_interpolation("nearest" if values.ndim == 2 else "antialiased")
        axes.set(xticks=[], yticks=[], aspect="auto" if values.ndim == 2 else "equal")
        axes.set_title(f"{index} of {len(planes)}" if len(planes) > 1 else "", fontsize=9)
        figure.colorbar(shown, shrink=0.7).ax.tick_params(labelsize=7)
    return figure


def side_by_side(images: dict[str, Tensor]) -> Figure:
    """Show grey or RGB images `(C, H, W)` of any sizes under their titles."""
    figure, row = panels(list(images), *next(iter(images.values())).shape[1:])
    for axes, image in zip(row, images.values(), strict=True):
        show_image(axes, image)
        axes.set(xlim=(0, image.shape[2]), ylim=(image.shape[1], 0))
    return figure


def points(image: Tensor, places: Tensor) -> Figure:
    """Show an image `(C, H, W)` with points `(N, 2)`, given as x and y in pixels."""
    figure, (axes,) = panels([f"Keypoints: {len(places)}"], *image.shape[-2:])
    show_image(axes, image)
    axes.scatter(places[:, 0].tolist(), places[:, 1].tolist(), s=10, color="#ffb000", linewidths=0)
    return figure


def _vector(values: Tensor, names: Sequence[str]) -> Figure:
    figure = Figure((7, 3), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel=f"Entry, of {len(values):,}")
    if len(values) > _MOST_BARS:
        # A long vector is drawn as the range of each run of values.
        runs = values.tensor_split(min(len(values), 2 * _FINEST))
        lows, highs = torch.stack([torch.stack(run.aminmax()) for run in runs]).T
        edges = torch.tensor([0, *map(len, runs)]).cumsum(0)
        axes.stairs(highs.relu().numpy(), edges.numpy(), baseline=lows.clamp(max=0).numpy(), fill=True)
    else:
        axes.bar(range(len(values)), values.tolist())
        if len(names) == len(values):
            axes.set_xticks(
                range(len(values)), [name[:20] for name in names], rotation=45, ha="right", parse_math=False
            )
    return figure
