"""Figures and image panels."""

import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.viz.shades import visible

_FINEST = 900


def panels(titles: list[str], height: int, width: int, inches: float = 5) -> tuple[Figure, list[Axes]]:
    """Return a row of bare panels, whose coordinates are those of an image in which pixel i spans i to i + 1."""
    scale = inches / max(height, width)
    size = len(titles) * max(width * scale, 2) + 0.2, height * scale + 0.2 + 0.3 * any(titles)
    figure = Figure(size, dpi=120, layout="constrained")
    row = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for axes, title in zip(row, titles, strict=True):
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], aspect="equal", facecolor="black")
        axes.set_title(title, parse_math=False)
    return figure, row


def wrapped(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Return `count` panels of this size in inches, in rows of at most `columns`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((columns * width, rows * height), dpi=120, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def show_image(axes: Axes, image: Tensor) -> None:
    """Draw a grey or RGB image `(C, H, W)`. One that is dim, or brighter than 1, is scaled to be seen."""
    if image.ndim != 3 or len(image) not in (1, 3):
        raise ValueError(f"expected one grey or RGB image (C, H, W), got shape {tuple(image.shape)}")
    pixels = visible(image)
    if (factor := max(image.shape[1:]) // _FINEST) > 1:  # Matplotlib takes seconds to shrink a whole photograph.
        pixels = F.adaptive_avg_pool2d(pixels, (-(-image.shape[1] // factor), -(-image.shape[2] // factor)))
    axes.imshow(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, image.shape[2], image.shape[1], 0))
