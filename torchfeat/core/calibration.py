"""Thresholds from the distances of held-out samples."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat.core.checks import check_float

FOLDS = 5


def check_reject(reject: object) -> float:
    """Return `reject`, if it is a share of genuine samples that a threshold may turn away."""
    return check_float("reject", reject, low=0, high=0.5)


def limit_of(distances: Tensor, reject: float) -> Tensor:
    """Return the distance that a new sample, drawn as these `(N,)` were, exceeds with a chance of at most `reject`.

    That is the ceil((N + 1)(1 - reject))-th smallest. Where N is too small for that it is the largest, which a new
    sample exceeds with a chance of 1 / (N + 1).
    """
    rank = math.ceil((len(distances) + 1) * (1 - reject) - 1e-9)
    return distances.sort().values[min(rank, len(distances)) - 1]


def cross_fitted(folds: Tensor, distances: Callable[[Tensor], Tensor]) -> Tensor:
    """Join `distances(held)` over the folds, where `held` marks the samples to leave out of a fit and to measure.

    Samples of a negative fold are never held out.
    """
    try:
        return torch.cat([distances(folds == fold) for fold in folds[folds >= 0].unique()])
    except ValueError as error:
        raise ValueError(f"with some samples held out to set a threshold, {error}") from error
