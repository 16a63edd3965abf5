"""The two ways to pair vectors up: each of `(N, D)` with each of `(M, D)`, or row with row.

A measure is written once, in the primitives that both provide. None of them holds an N x M x D tensor.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import chunk_length, map_chunks, op, recomputed
from torchfeat.core.numerics import linear
from torchfeat.distances.termwise import summed, term_named

Comparison = Callable[[Tensor, Tensor], Tensor]


class Pairing(NamedTuple):
    """Primitives from two sets of vectors to a number for each pair."""

    dot: Comparison
    squared: Comparison
    """The squared Euclidean distance."""
    summed: Callable[[Tensor, Tensor, str], Tensor]
    """The sum over features of a term of `termwise`."""
    each: Callable[[Tensor, Tensor, Comparison], Tensor]
    """Any comparison of matched rows."""
    first: Callable[[Tensor], Tensor]
    """Lines a number for each of the first vectors up with the pairs. Those of the second broadcast as they are."""


def by_differences(a: Tensor, b: Tensor) -> Tensor | None:
    """Return squared distances from one or two vectors, for which that is quicker than preparing a product."""
    if not 1 <= a.shape[0] <= 2:
        return None
    return map_chunks(lambda some: (some[:, None] - a).square().sum(2), b, floats_each=4 * a.numel()).T


@op(eager=by_differences)
def squared_euclidean(a: Tensor, b: Tensor) -> Tensor:
    """Return squared distances by one product, in float64 and about the mean of `b`, where little cancels."""
    origin = b.detach().nan_to_num(0, 0, 0).mean(0, dtype=torch.float64)
    centered = b - origin
    weight, bias = -2 * centered, centered.square().sum(1)

    def block(rows: Tensor) -> Tensor:
        rows = rows - origin
        return (linear(rows, weight, bias) + rows.square().sum(1, keepdim=True)).to(a.dtype).relu()

    return map_chunks(block, a, floats_each=min(4 * b.shape[0], 4096))


def _in_tiles(a: Tensor, b: Tensor, compare: Comparison) -> Tensor:
    def tile(columns: Tensor, rows: Tensor) -> Tensor:
        left, right = torch.broadcast_tensors(rows[None], columns[:, None])
        return compare(left.flatten(0, 1), right.flatten(0, 1)).view(left.shape[:2])

    def strip(rows: Tensor) -> Tensor:
        return map_chunks(lambda some: recomputed(tile, some, rows), b, floats_each=4 * rows.numel()).T

    return map_chunks(strip, a, floats_each=4 * min(b.shape[0], chunk_length(4 * b.shape[1], b.device)) * b.shape[1])


ALL = Pairing(
    linear, squared_euclidean, lambda a, b, term: summed(a, b, term=term), _in_tiles, lambda values: values[:, None]
)

MATCHED = Pairing(
    dot=lambda a, b: (a * b).sum(1),
    squared=lambda a, b: (a - b).square().sum(1),
    summed=lambda a, b, term: term_named(term)(a, b).sum(1),
    each=lambda a, b, compare: map_chunks(compare, *torch.broadcast_tensors(a, b), floats_each=4 * a.shape[1]),
    first=lambda values: values,
)
