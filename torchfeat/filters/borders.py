"""What lies beyond an image's border. Any amount can be added, also more than the image has."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import constant, materialize

BORDERS = ("reflect", "symmetric", "replicate", "circular", "zeros")
"""Before `a b c` these put `c b`, `b a`, `a a`, `b c` and `0 0`."""


def extend(x: Tensor, dim: int, before: int, after: int, border: str) -> Tensor:
    """Add positions at both ends of the axis `dim`, which is -1 or -2."""
    if border == "zeros":
        return materialize(F.pad(x, [0, 0] * (-1 - dim) + [before, after]))
    size = x.shape[dim]
    ends = torch.arange(-before, 0, device=x.device), torch.arange(after, device=x.device) + size
    start, end = (x.index_select(dim, _source(places, size, border)) for places in ends)
    return materialize(torch.cat([start, x, end], dim))


def framed(x: Tensor, margin: int, border: str) -> Tensor:
    """Add a margin on all sides of the last two axes."""
    return extend(extend(x, -1, margin, margin, border), -2, margin, margin, border)


def neighbor(around: Tensor, down: int, right: int) -> Tensor:
    """Return one neighbour of each pixel, from a map that is `framed` by 1."""
    return around.narrow(-2, 1 + down, around.shape[-2] - 2).narrow(-1, 1 + right, around.shape[-1] - 2)


@constant
def sources(size: int, margin: int, border: str) -> Tensor:
    """Return, on the CPU, the position that each place of an axis with a margin at both ends repeats."""
    return _source(torch.arange(-margin, size + margin, device="cpu"), size, border)


def _source(places: Tensor, size: int, border: str) -> Tensor:
    if border == "replicate":
        return places.clamp(0, size - 1)
    if border == "circular":
        return places % size
    repeats_edge = border == "symmetric"
    period = 2 * size if repeats_edge else max(2 * size - 2, 1)
    places = places % period
    return places.minimum(period - repeats_edge - places)
