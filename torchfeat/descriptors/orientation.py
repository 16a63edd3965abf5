"""Votes of gradients for orientation bins."""

import torch
from torch import Tensor


def orientation_votes(magnitude: Tensor, turns: Tensor, bins: int) -> Tensor:
    """Split each magnitude `(..., W)` linearly between its two nearest of `bins` directions, giving `(..., bins, W)`.

    Bin k is centred on k / bins of a turn. A vote is a tent function of the distance round the circle, so there is no
    scatter, and the compiler can compute votes inside the loop that pools them.
    """
    centers = torch.arange(bins, dtype=turns.dtype, device=turns.device)[:, None]
    from_opposite = ((turns * bins)[..., None, :] - centers).abs_().sub_(bins / 2).abs_()
    return from_opposite.sub_(bins / 2 - 1).relu_() * magnitude[..., None, :]
