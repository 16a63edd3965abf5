"""HOG as strokes: one for each bin of each cell, which runs along the edge and is as bright as the bin is full."""

import copy
import math

import torch
from torch import Tensor

from torchfeat.core.numerics import reduce_by
from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.hog import HOG


def as_map(images: Tensor, descriptor: HOG | HOGCells) -> Tensor:
    """Describe images as maps `(B, D, H, W)`, even if the descriptor is set to give vectors."""
    mapping = copy.copy(descriptor)
    mapping.vector = False
    return mapping(images)


def by_cell(features: Tensor, descriptor: HOG | HOGCells, dilation: int = 1) -> Tensor:
    """Average a map `(D, H, W)` over the blocks and channels that show each cell, giving `(rows, columns, bins)`."""
    values = features.detach().cpu().float().unflatten(0, (-1, descriptor.out_channels)).mean(0)
    if isinstance(descriptor, HOG) and descriptor.norm != "felzenszwalb":
        values = values.unflatten(0, (*descriptor.block_size, descriptor.bins))
    else:
        values = values[None, None, : descriptor.bins]
    values = values.permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1)
    steps = descriptor.step or descriptor.cell_size
    for axis, (count, step, size) in enumerate(zip(features.shape[1:], steps, descriptor.cell_size, strict=True)):
        firsts = (torch.arange(count) * step * dilation + size // 2) // size
        cells = (firsts[:, None] + torch.arange(values.shape[axis] // count)).flatten()
        views = cells.bincount().clamp(min=1)
        values = (reduce_by(values.movedim(axis, 0), cells, len(views)) / views[:, None, None]).movedim(0, axis)
    return values


def of_cells(strengths: Tensor, brightest: float, descriptor: HOG | HOGCells) -> tuple[Tensor, Tensor]:
    """Return the ends `(N, 2, 2)` of the strokes, as (x, y) in pixels, and their brightness `(N,)` up to 1."""
    rows, columns, bins = strengths.shape
    angles = (torch.arange(bins) + (0 if descriptor.centered else 0.5)) * math.pi / bins * (1 + descriptor.signed)
    angles = math.pi / 2 - angles if descriptor.from_vertical else angles
    along = 0.48 * torch.stack([-angles.sin(), angles.cos()], 1)
    middles = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)[:, None] + 0.5
    ends = torch.stack([middles - along, middles + along], 2).flatten(0, 1) * torch.tensor(descriptor.cell_size[::-1])
    # Squared, so that a cell's main direction stands out.
    return ends, (strengths.flatten() / (brightest or 1)).square()
