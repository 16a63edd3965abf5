"""How much of a covariance `LDA` and `CCA` replace by a sphere of equal trace."""

from torchfeat.core.checks import check_float
from torchfeat.core.statistics import shrinkage_of

_PLENTY = 4
"""From this many samples a feature on, a covariance needs no shrinkage."""


def check_shrinkage(shrinkage: object) -> float | None:
    """Return `shrinkage`, if it is None or in [0, 1]."""
    return None if shrinkage is None else check_float("shrinkage", shrinkage, low=0, high=1)


def chosen_shrinkage(given: float | None, trace: float, sum_of_squares: float, features: int, degrees: int) -> float:
    """Return the given shrinkage, or the default for a covariance with so many degrees of freedom."""
    if given is not None:
        return given
    return 0.0 if degrees >= _PLENTY * features else shrinkage_of(trace, sum_of_squares, features, degrees)
