"""Figures of HOG descriptors and templates."""

import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.hog import HOG
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.viz import strokes
from torchfeat.viz.canvas import panels, show_image


def hog(image: Tensor, descriptor: HOG | HOGCells | None = None) -> Figure:
    """Show an image `(C, H, W)` beside its descriptor, by default `HOG()`."""
    descriptor = HOG() if descriptor is None else descriptor
    figure, (left, right) = panels(["Image", "HOG"], *image.shape[-2:])
    show_image(left, image)
    strengths = strokes.by_cell(strokes.as_map(image[None], descriptor)[0], descriptor)
    _draw(right, strengths, strengths.max().item(), descriptor)
    return figure


def template(detector: SlidingWindowDetector) -> Figure:
    """Show the edges that count for an object, and those that count against, in a linear detector on HOG."""
    descriptor = detector.features
    if not isinstance(descriptor, HOG | HOGCells):
        raise TypeError(f"only a template on HOG can be drawn, but the features are {type(descriptor).__name__}")
    figure, row = panels(["For", "Against"], *detector.window)
    sides = [strokes.by_cell((sign * detector.template()).relu(), descriptor, detector.dilation) for sign in (1, -1)]
    for axes, strengths in zip(row, sides, strict=True):
        _draw(axes, strengths, max(each.max().item() for each in sides), descriptor)
    return figure


def _draw(axes: Axes, strengths: Tensor, brightest: float, descriptor: HOG | HOGCells) -> None:
    ends, brightness = strokes.of_cells(strengths, brightest, descriptor)
    colors = F.pad(brightness[:, None], (3, 0), value=1)
    width = min(2.0, 60 / max(strengths.shape[:2]))
    axes.add_collection(LineCollection(list(ends.numpy()), colors=colors.numpy(), linewidths=width))
