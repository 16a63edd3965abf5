"""Votes of gradients for orientation bins."""

import torch
from torch import Tensor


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
