"""Distances between all pairs of two sets of vectors. Smaller always means nearer."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat.core.checks import check_choice, check_vectors
from torchfeat.core.chunks import map_chunks
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import linear, safe_sqrt, unit_length
from torchfeat.distances.termwise import summed


def pairwise(a: Tensor, b: Tensor, measure: str = "euclidean") -> Tensor:
    """Return the distance from each of `(N, D)` to each of `(M, D)`, as `(N, M)` in float32 or better.

    Args:
        a: Vectors.
        b: Vectors of the same length.
        measure: `"euclidean"`; `"l1"`; `"cosine"`, which is 1 - cos, and 1 for a zero vector; or `"chi2"`, which is
            half the sum of (a - b)^2 / (|a| + |b|).

    Example:
        >>> torchfeat.functional.pairwise(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.5, 0.5]]), "chi2")
        tensor([[0.3333]])
    """
    check_vectors("pairwise", a)
    check_vectors("pairwise", b)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"pairwise expects (N, D) and (M, D) with one D, got {tuple(a.shape)} and {tuple(b.shape)}")
    a = to_float(a, to_float(b[:0]).dtype)
    return MEASURES[check_choice("measure", measure, MEASURES)](a, to_float(b, a.dtype))


def squared_euclidean(a: Tensor, b: Tensor) -> Tensor:
    """Return squared distances by one product, in float64 and about the mean of `b`, where little cancels."""
    origin = b.detach().nan_to_num(0, 0, 0).mean(0, dtype=torch.float64)
    centered = b - origin
    weight, bias = -2 * centered, centered.square().sum(1)

    def block(rows: Tensor) -> Tensor:
        rows = rows - origin
        return (linear(rows, weight, bias) + rows.square().sum(1, keepdim=True)).to(a.dtype).relu()

    return map_chunks(block, a, floats_each=min(4 * b.shape[0], 4096))


MEASURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "euclidean": lambda a, b: safe_sqrt(squared_euclidean(a, b)),
    "l1": lambda a, b: summed(a, b, "l1"),
    "cosine": lambda a, b: (1 - linear(unit_length(a, 1), unit_length(b, 1))).relu(),
    "chi2": lambda a, b: summed(a, b, "chi2"),
}
