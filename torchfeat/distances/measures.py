"""Distances between vectors and between histograms. Smaller always means nearer, and equal ones are 0 apart.

p and q are the histograms a and b, each divided by its sum. `docs/migrating.md` relates the measures to OpenCV's.

    euclidean      sqrt(sum (a - b)^2)
    l1             sum |a - b|
    cosine         1 - cos(a, b)
    mahalanobis    sqrt((a - b)' covariance^-1 (a - b))
    chi2           1/2 sum (a - b)^2 / (|a| + |b|)
    intersection   1 - 1/2 (1 / sum a + 1 / sum b) sum min(a, b)
    hellinger      sqrt(1 - sum sqrt(p q))
    bhattacharyya  -log sum sqrt(p q)
    kl             sum p log(p / q)
    jeffreys       sum (p - q) log(p / q)
    emd            the least mean ground distance over which p can be moved onto q
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchfeat._runtime import is_plain
from torchfeat.core.checks import check_choice, check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast, safe_sqrt, signed_power, unit_length
from torchfeat.distances.pairing import ALL, MATCHED, Pairing
from torchfeat.distances.transport import MAX_TRANSPORT_BINS, around_circle, has_shortcuts, sinkhorn

_NO_MASS = 1e-12
"""A histogram with a smaller sum is empty. Dividing by it would give slopes without bound."""

_EMPTY = 1e-10
"""What an empty bin counts as under a logarithm, as in OpenCV."""


def pairwise(a: Tensor, b: Tensor, measure: str = "euclidean", **options: Any) -> Tensor:
    """Return the distance from each of `(N, D)` to each of `(M, D)`, as `(N, M)` in float32 or better.

    Values that a measure is not defined for, such as a negative bin, raise an error on a CPU. On a GPU, which is never
    made to wait for a check, they give NaN.

    Args:
        a: Vectors.
        b: Vectors of the same length.
        measure: `"euclidean"`, `"l1"`, `"cosine"` or `"mahalanobis"`; or for histograms `"chi2"`, `"intersection"`,
            `"hellinger"`, `"bhattacharyya"`, `"kl"`, `"jeffreys"` or `"emd"`.
        **options: `covariance`, `(D, D)` or its diagonal, for `"mahalanobis"`. `ground` for `"emd"`: bins one apart on
            a `"line"`, which is the default, or on a `"circle"`; or the distances `(D, D)` from a's bins to b's.

    Example:
        >>> torchfeat.functional.pairwise(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.5, 0.5]]), "chi2")
        tensor([[0.3333]])
    """
    return _measure("pairwise", ALL, a, b, measure, options)


def paired(a: Tensor, b: Tensor, measure: str = "euclidean", **options: Any) -> Tensor:
    """Return the distance `(N,)` between matching rows of two `(N, D)`, as `pairwise` defines it. One row serves all.

    Example:
        >>> torchfeat.functional.paired(torch.eye(3), torch.tensor([[0.0, 0.0, 1.0]]), "emd")
        tensor([2., 1., 0.])
    """
    return _measure("paired", MATCHED, a, b, measure, options)


def check_measure(measure: str, **options: Any) -> str:
    """Return `measure`, if there is one of that name and it can work with these options."""
    _check_options(measure, options)
    if (covariance := options.get("covariance")) is not None and not _factor(covariance)[1]:
        raise ValueError(_NOT_DEFINITE)
    return measure


def _measure(name: str, pairs: Pairing, a: Tensor, b: Tensor, measure: str, options: dict[str, Any]) -> Tensor:
    check_vectors(name, a)
    check_vectors(name, b)
    unmatched = pairs is MATCHED and a.shape[0] != b.shape[0] and a.shape[0] != 1 and b.shape[0] != 1
    if a.shape[1] != b.shape[1] or unmatched:
        expected = "(N, D) and (M, D) with one D" if pairs is ALL else "two of (N, D)"
        raise ValueError(f"{name} expects {expected}, got {tuple(a.shape)} and {tuple(b.shape)}")
    _check_options(measure, options)
    for option, value in options.items():
        if isinstance(value, Tensor) and value.shape[0] != a.shape[1]:
            raise ValueError(f"{option} must cover the {a.shape[1]} features, got shape {tuple(value.shape)}")
    a = to_float(a, to_float(b[:0]).dtype)
    with no_autocast(a.device):
        return MEASURES[measure](pairs, a, to_float(b, a.dtype), **options)


def _check_options(measure: str, options: dict[str, Any]) -> None:
    taken = {"mahalanobis": "covariance", "emd": "ground"}.get(check_choice("measure", measure, MEASURES))
    for name, value in options.items():
        if name != taken:
            raise ValueError(f"the measure {measure!r} takes {f'only {taken}' if taken else 'no options'}, got {name}")
        if not isinstance(value, Tensor):
            if name == "covariance":
                raise TypeError(f"covariance must be a tensor, got {type(value).__name__}; use torch.as_tensor")
            check_choice("ground, unless it is a tensor,", value, ("line", "circle"))
        elif not ((value.ndim == 2 and value.shape[0] == value.shape[1]) or (value.ndim == 1 and name == "covariance")):
            raise ValueError(f"{name} must be a square matrix, got shape {tuple(value.shape)}")
        elif name == "ground" and value.shape[0] > MAX_TRANSPORT_BINS:
            raise ValueError(f"ground may cover up to {MAX_TRANSPORT_BINS:,} bins, got {value.shape[0]:,}; use fewer")


def _required(values: Tensor, valid: Tensor, complaint: str) -> Tensor:
    """Return `values`, with NaN where they are not `valid`, or raise an error where that costs no wait."""
    if not (valid.is_cpu and is_plain(valid)):
        return values.where(valid, torch.nan)
    if not valid.all():
        raise ValueError(complaint)
    return values


def _counts(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return histograms and their sums."""
    valid = ~(x.detach().amin(1, keepdim=True) < -1e-6)
    x = _required(x, valid, "this measure compares histograms, but a bin is negative; use euclidean, l1 or cosine")
    return x, x.sum(1)


def _shares(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return histograms divided by their sums, and 1 for each that is empty."""
    x, total = _counts(x)
    return x * _inverse(total)[:, None], (total <= _NO_MASS).to(x.dtype)


def _inverse(total: Tensor) -> Tensor:
    return 1 / total.where(~(total <= _NO_MASS), torch.inf)


_NOT_DEFINITE = "the covariance must be positive definite, but is not; add a small multiple of the identity"


def _factor(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lower Cholesky factor, or the root of a diagonal, and whether there is one."""
    if covariance.ndim == 1:
        return covariance.double().sqrt(), (covariance > 0).all()
    factor, failed = torch.linalg.cholesky_ex(covariance.double())
    return factor, failed == 0


def _mahalanobis(pairs: Pairing, a: Tensor, b: Tensor, covariance: Tensor | None = None) -> Tensor:
    if covariance is None:
        raise ValueError("the measure 'mahalanobis' needs a covariance; pass covariance=torch.cov(samples.T)")
    factor = _required(*_factor(covariance.to(a.device)), _NOT_DEFINITE)

    def whitened(x: Tensor) -> Tensor:
        if factor.ndim == 1:
            return x / factor
        return torch.linalg.solve_triangular(factor.T, x.double(), upper=True, left=False)

    return safe_sqrt(pairs.squared(whitened(a), whitened(b))).to(a.dtype)


def _intersection(pairs: Pairing, a: Tensor, b: Tensor) -> Tensor:
    (a, of_a), (b, of_b) = _counts(a), _counts(b)
    common = (pairs.first(of_a) + of_b - pairs.summed(a, b, "l1")) / 2
    return (1 - common * (pairs.first(_inverse(of_a)) + _inverse(of_b)) / 2).relu()


def _squared_hellinger(pairs: Pairing, a: Tensor, b: Tensor) -> Tensor:
    """Return 1 - sum sqrt(p q) as a distance between the roots, which keeps its digits when it is small."""
    (p, p_empty), (q, q_empty) = _shares(a), _shares(b)
    return (pairs.squared(signed_power(p, 0.5), signed_power(q, 0.5)) + pairs.first(p_empty) + q_empty) / 2


def _bhattacharyya(pairs: Pairing, a: Tensor, b: Tensor) -> Tensor:
    roots = [signed_power(_shares(each)[0], 0.5) for each in (a, b)]
    return pairs.dot(*roots).clamp(min=_EMPTY).log().neg().relu()


def _divergence(pairs: Pairing, a: Tensor, b: Tensor, *, symmetric: bool) -> Tensor:
    # In float64, since this is a small difference of two entropies.
    (p, p_empty), (q, q_empty) = _shares(a.double()), _shares(b.double())
    # An empty histogram counts as certain of a bin that the other lacks, so that it is never the nearest.
    log_p, log_q, lacking = p.clamp(min=_EMPTY).log(), q.clamp(min=_EMPTY).log(), -math.log(_EMPTY)
    total = pairs.first((p * log_p).sum(1) + p_empty * lacking) - pairs.dot(p, log_q)
    if symmetric:
        total = total + ((q * log_q).sum(1) + q_empty * lacking) - pairs.dot(log_p, q)
    return total.relu().to(a.dtype)


def _earth_mover(pairs: Pairing, a: Tensor, b: Tensor, ground: Tensor | str = "line") -> Tensor:
    complaint = "the earth mover's distance needs mass to move, but a histogram is empty; leave it out"
    p, q = (_required(shares, empty[:, None] == 0, complaint) for shares, empty in map(_shares, (a, b)))
    if isinstance(ground, Tensor):
        costs = ground.detach().to(a.device, torch.float64)
        costs = _required(costs, (costs >= 0) & costs.isfinite(), "ground distances must be finite and not negative")
        return pairs.each(p, q, functools.partial(sinkhorn, costs=costs, shortcuts=has_shortcuts(costs)))
    if ground == "circle":
        return pairs.each(p.cumsum(1), q.cumsum(1), around_circle)
    return pairs.summed(p.cumsum(1), q.cumsum(1), "l1")


MEASURES: dict[str, Callable[..., Tensor]] = {
    "euclidean": lambda pairs, a, b: safe_sqrt(pairs.squared(a, b)),
    "l1": lambda pairs, a, b: pairs.summed(a, b, "l1"),
    "cosine": lambda pairs, a, b: (1 - pairs.dot(unit_length(a, 1), unit_length(b, 1))).relu(),
    "mahalanobis": _mahalanobis,
    "chi2": lambda pairs, a, b: pairs.summed(a, b, "chi2"),
    "intersection": _intersection,
    "hellinger": lambda pairs, a, b: safe_sqrt(_squared_hellinger(pairs, a, b)),
    "bhattacharyya": _bhattacharyya,
    "kl": functools.partial(_divergence, symmetric=False),
    "jeffreys": functools.partial(_divergence, symmetric=True),
    "emd": _earth_mover,
}
