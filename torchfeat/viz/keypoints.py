"""Correspondences between two images."""

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from torch import Tensor

from torchfeat.viz.canvas import panels, show_image


def matches(first: Tensor, second: Tensor, here: Tensor, there: Tensor, most: int = 100) -> Figure:
    """Show two images `(C, H, W)`, with lines for up to `most` pairs of points `(N, 2)`, given as x and y in pixels."""
    if here.ndim != 2 or here.shape[1] != 2 or here.shape != there.shape:
        raise ValueError(f"expected two sets of points (N, 2), got {tuple(here.shape)} and {tuple(there.shape)}")
    figure, row = panels(["", ""], first.shape[-2], first.shape[-1])
    for axes, image, points in zip(row, (first, second), (here, there), strict=True):
        show_image(axes, image)
        axes.set(xlim=(0, image.shape[2]), ylim=(image.shape[1], 0))
        axes.scatter(points[:, 0].tolist(), points[:, 1].tolist(), s=6, color="yellow", linewidths=0)
    for number, (start, end) in enumerate(zip(here[:most].tolist(), there[:most].tolist(), strict=True)):
        color = colormaps["tab10"](number % 10)
        line = ConnectionPatch(start, end, row[0].transData, row[1].transData, color=color, linewidth=0.7)
        figure.add_artist(line).set_in_layout(False)
    return figure
