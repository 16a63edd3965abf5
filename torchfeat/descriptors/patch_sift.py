"""The dominant direction and the SIFT descriptor of square patches `(N, side, side)` (Lowe 2004).

Both have the values of kornia 0.10, whose windows differ between its releases and so could not stand in a saved model.
Channel `16 * direction + 4 * row + column` holds a bin, which is not the order of `DenseSIFT`.
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat.core.numerics import safe_divide, signed_power, unit_length
from torchfeat.descriptors.orientation import orientation_votes
from torchfeat.filters.gradient import differences, polar, sobel
from torchfeat.filters.smoothing import smooth

SIDE = 20
"""That of the patches which `describe` takes."""

_CELLS, _DIRECTIONS, _CLIP, _FINE_DIRECTIONS = 4, 8, 0.2, 36

_SMOOTHING = tuple(
    sum(1.28 ** (2 * k + abs(n)) / math.factorial(k) / math.factorial(k + abs(n)) for k in range(12))
    for n in range(-2, 3)
)
"""The discrete Gaussian of sigma 1.6, up to a factor: Bessel's I_n(1.6^2)."""


def dominant_direction(patches: Tensor) -> Tensor:
    """Return the peak `(N,)` of each patch's histogram of gradients, in radians clockwise on the screen from +x."""
    magnitude, turns = polar(*sobel(patches))
    bell = _bell(patches.shape[1], patches.shape[1] / 6, patches.dtype, patches.device)
    weights, places = (magnitude * bell.outer(bell)).flatten(1), turns.flatten(1) * _FINE_DIRECTIONS
    lower = places.detach().nan_to_num().floor()  # With so many bins, a scatter is quicker than `orientation_votes`.
    upper, votes = weights * (places - lower), weights.new_zeros(weights.shape[0], _FINE_DIRECTIONS + 1)
    lower = lower.clamp(max=_FINE_DIRECTIONS).long()
    votes = votes.scatter_add(1, lower, weights - upper) + votes.scatter_add(1, lower, upper).roll(1, 1)
    votes = torch.cat([votes[:, :1] + votes[:, -1:], votes[:, 1:-1]], 1)
    votes = smooth(votes, _SMOOTHING, -1, "circular")
    best = votes.argmax(1, keepdim=True)
    before, peak, after = (votes.gather(1, (best + step) % _FINE_DIRECTIONS) for step in (-1, 0, 1))
    place = best + safe_divide(after - before, 2 * (2 * peak - before - after))
    return (place[:, 0] * (math.tau / _FINE_DIRECTIONS) + math.pi) % math.tau - math.pi


def describe(patches: Tensor, root: bool) -> Tensor:
    """Return the descriptors `(N, 128)`, or with `root` the square roots of their shares."""
    votes = orientation_votes(*polar(*differences(patches, inside=1.0, border=1.0)), _DIRECTIONS)
    cells = _cells(patches.dtype, patches.device)
    rows = (cells.expand(patches.shape[0], -1, -1) @ votes.flatten(2)).unflatten(2, (_DIRECTIONS, SIDE))
    bins = unit_length((rows @ cells.T).transpose(1, 2).flatten(1), 1).clamp(max=_CLIP)
    return signed_power(safe_divide(bins, bins.sum(1, keepdim=True)), 0.5) if root else unit_length(bins, 1)


@constant
def _bell(side: int, sigma: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return (((torch.arange(side, dtype=dtype, device=device) - (side - 1) / 2) / sigma).square() / -2).exp()


@constant
def _cells(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return each cell's weights `(4, SIDE)` along an axis: a tent of 9 pixels, under a wide Gaussian."""
    pixels, spacing = torch.arange(SIDE, dtype=dtype, device=device), SIDE // _CELLS
    tents = (4.5 - (pixels - pixels[spacing // 2 :: spacing, None]).abs()).relu()
    return tents * _bell(SIDE, SIDE / math.sqrt(2), dtype, device)
