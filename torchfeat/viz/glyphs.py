"""HOG as glyphs: a stroke for each bin of each cell, which runs along the edge and is as bright as the bin is full."""

import copy
import math

import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.core.numerics import reduce_by
from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.hog import HOG
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.viz.canvas import panels, show_image


def hog(image: Tensor, descriptor: HOG | HOGCells | None = None) -> Figure:
    """Show an image `(C, H, W)` beside its descriptor, by default `HOG()`."""
    descriptor = HOG() if descriptor is None else descriptor
    figure, (left, right) = panels(["Image", "HOG"], *image.shape[-2:])
    show_image(left, image)
    mapping = copy.copy(descriptor)
    mapping.vector = False
    strengths = _by_cell(mapping(image[None])[0], descriptor)
    _draw(right, strengths, strengths.max().item(), descriptor)
    return figure


def template(detector: SlidingWindowDetector) -> Figure:
    """Show the edges that count for an object, and those that count against, in a linear detector on HOG."""
    descriptor = detector.features
    if not isinstance(descriptor, HOG | HOGCells):
        raise TypeError(f"only a template on HOG can be drawn, but the features are {type(descriptor).__name__}")
    figure, row = panels(["For", "Against"], *detector.window)
    sides = [_by_cell((sign * detector.template()).relu(), descriptor, detector.dilation) for sign in (1, -1)]
    for axes, strengths in zip(row, sides, strict=True):
        _draw(axes, strengths, max(each.max().item() for each in sides), descriptor)
    return figure


def _by_cell(features: Tensor, descriptor: HOG | HOGCells, dilation: int = 1) -> Tensor:
    """Average a map `(D, H, W)` over the blocks and channels that show each cell, giving `(rows, columns, bins)`."""
    values = features.detach().cpu().float().unflatten(0, (-1, descriptor.out_channels)).mean(0)
    if isinstance(descriptor, HOG) and descriptor.norm != "felzenszwalb":
        values = values.unflatten(0, (*descriptor.block_size, descriptor.bins))
    else:
        values = values[None, None, : descriptor.bins]
    values = values.permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1)
    steps = descriptor.block_stride if isinstance(descriptor, HOG) else descriptor.step
    for axis, (count, step, size) in enumerate(zip(features.shape[1:], steps, descriptor.cell_size, strict=True)):
        firsts = (torch.arange(count) * step * dilation + size // 2) // size
        cells = (firsts[:, None] + torch.arange(values.shape[axis] // count)).flatten()
        views = cells.bincount().clamp(min=1)
        values = (reduce_by(values.movedim(axis, 0), cells, len(views)) / views[:, None, None]).movedim(0, axis)
    return values


def _draw(axes: Axes, strengths: Tensor, brightest: float, descriptor: HOG | HOGCells) -> None:
    rows, columns, bins = strengths.shape
    angles = (torch.arange(bins) + (0 if descriptor.centered else 0.5)) * math.pi / bins * (1 + descriptor.signed)
    angles = math.pi / 2 - angles if descriptor.from_vertical else angles
    along = 0.48 * torch.stack([-angles.sin(), angles.cos()], 1)
    middles = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)[:, None] + 0.5
    strokes = torch.stack([middles - along, middles + along], 2).flatten(0, 1) * torch.tensor(
        descriptor.cell_size[::-1]
    )
    # Squared, so that a cell's main direction stands out.
    colors = torch.ones(len(strokes), 4)
    colors[:, 3] = (strengths.flatten() / (brightest or 1)).square()
    width = min(2.0, 60 / max(rows, columns))
    axes.add_collection(LineCollection(list(strokes.numpy()), colors=colors.numpy(), linewidths=width))
