"""Votes of gradients for orientation bins."""

import math

import torch
from torch import Tensor

from torchfeat._runtime import backward_by


def _votes_adjoint(gradient: Tensor, magnitude: Tensor, turns: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Pick out the gradients of the two bins that a pixel votes for. On a bin's centre the slope counts as 0."""
    position = turns * bins
    lower = position.floor().clamp(max=bins - 1)
    each = gradient.unbind(-2)
    below, above = each[0], each[1]
    for index in range(1, bins):
        is_lower = lower == index
        below, above = torch.where(is_lower, each[index], below), torch.where(is_lower, each[(index + 1) % bins], above)
    share, rise = position - lower, above - below
    return below + share * rise, torch.where((share > 0) & (share < 1), rise * magnitude * bins, 0.0)


@backward_by(_votes_adjoint)
def orientation_votes(magnitude: Tensor, turns: Tensor, bins: int) -> Tensor:
    """Split each magnitude `(..., W)` linearly between its two nearest of `bins` directions, giving `(..., bins, W)`.

    Bin k is centred on k / bins of a turn. A vote is a tent function of the angle, so there is no scatter, and the
    compiler can compute votes inside the loop that pools them.
    """
    centers = torch.arange(bins, dtype=turns.dtype, device=turns.device)[:, None]
    # Bin 0 lies at both ends of the range. So its tent is a valley about the middle, where the others have a peak.
    wraps = (centers == 0).to(turns.dtype)
    distance = ((turns * bins)[..., None, :] - (centers + wraps * (bins / 2))).abs_()
    return torch.addcmul(1 - wraps * (bins / 2), distance, 2 * wraps - 1).relu_() * magnitude[..., None, :]


def orientation_bin(dx: Tensor, dy: Tensor, bins: int, *, signed: bool, centered: bool) -> Tensor:
    """Return the bin in which each gradient's direction lies, in floating point.

    It counts the bin edges that the direction has passed. No angle is computed, so directions on an edge, such as 45
    degrees, do not depend on rounding. They go to the bin that begins there, or if bin 0 is `centered` on +x to the
    one that ends there.
    """
    lower = (dy < 0) | ((dy == 0) & (dx < 0))
    sign = 1 - 2 * lower.to(dx.dtype)
    across, down = dx * sign, dy * sign  # Turned into the half plane from 0 up to 180 degrees.
    passed = torch.zeros_like(dx)
    for edge in range(0 if centered else 1, bins):
        half_turns = (2 * edge + centered) * (1 + signed) / (2 * bins)
        if half_turns == 1:
            beyond = lower
        else:
            limit = down * round(1 / math.tan(math.pi * (half_turns % 1)), 14)
            beyond = across < limit if centered else across <= limit
            if signed:
                beyond = beyond | lower if half_turns < 1 else beyond & lower
        passed = passed + beyond.to(dx.dtype)
    return torch.where(passed == bins, 0.0, passed) if centered else passed


def hard_votes(magnitude: Tensor, chosen: Tensor, bins: int) -> Tensor:
    """Give each magnitude `(..., W)` to its `chosen` bin, as `(..., bins, W)`."""
    each = torch.arange(bins, dtype=chosen.dtype, device=chosen.device)[:, None]
    return (chosen[..., None, :] == each).to(magnitude.dtype) * magnitude[..., None, :]
