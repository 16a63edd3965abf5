"""Segments, regions and completed scenes."""

from collections.abc import Sequence

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.applications import Completions, Regions
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import reduce_by
from torchfeat.core.reshape import resize
from torchfeat.viz.canvas import panels, show_image

_MOST_MARKS = 100


def segments(image: Tensor, labels: Tensor) -> Figure:
    """Show an image `(C, H, W)` beside its segments `(h, w)`: each in its mean colour, and in one of its own."""
    labels = labels.cpu()
    pixels = resize(to_float(image.detach().cpu())[None], (len(labels), labels.shape[1]))[0]
    areas = labels.flatten().bincount()
    means = reduce_by(pixels.flatten(1).T.double(), labels.flatten(), len(areas)) / areas.clamp(min=1)[:, None]
    titles = ["Image", "Mean colours", f"Segments: {int((areas > 0).sum())}"]
    figure, row = panels(titles, len(labels), labels.shape[1], inches=4)
    for axes, each in zip(row, (pixels, means.float().T[:, labels], _colored(labels)), strict=True):
        show_image(axes, each)
    return figure


def regions(image: Tensor, found: Regions) -> Figure:
    """Show an image `(C, H, W)` beside its regions, with the numbers of the largest on their centroids."""
    labels = found.labels.cpu()
    figure, (left, right) = panels(["Image", f"Regions: {len(found.areas)}"], *labels.shape)
    show_image(left, image)
    show_image(right, _colored(labels - 1) * (labels > 0))
    for index in found.areas.argsort(descending=True)[:_MOST_MARKS].tolist():
        x, y = (found.centroids[index] + 0.5).tolist()
        right.text(x, y, str(index + 1), color="white", size=7, ha="center", va="center")
    return figure


def completions(image: Tensor, found: Completions, names: Sequence[str] | None = None) -> Figure:
    """Show an image `(C, H, W)` with its hole in white and the best seam in orange, beside its completions."""
    titles = [names[index] if names else f"#{index}" for index in found.sources.tolist()]
    figure, row = panels(["Hole", *(title[-40:] for title in titles)], image.shape[-2], image.shape[-1], inches=4)
    pixels = to_float(image)
    for axes, each in zip(row, [pixels.masked_fill(found.hole, pixels.max()), *found.images], strict=True):
        show_image(axes, each)
    if min(found.hole.shape) > 1:
        row[0].contour(found.regions[0].cpu().float().numpy(), [0.5], colors="#ffb000", linewidths=1, origin="lower")
    return figure


def _colored(labels: Tensor) -> Tensor:
    palette = torch.tensor([colormaps["tab20"](index)[:3] for index in (*range(0, 20, 2), *range(1, 20, 2))]).float()
    return palette.T[:, labels % len(palette)]
