"""The exact nearest-neighbour search behind k-means, the encoders and the classifier."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchfeat.core.chunks import map_chunks
from torchfeat.core.fusion import fused, gpu_kernels, is_transformed, kernels
from torchfeat.core.numerics import linear, unit_length
from torchfeat.distances.measures import pairwise
from torchfeat.distances.pairing import is_few

_BLOCK = 8192
"""The most references in one product. More would leave too few queries in a chunk for the product to be fast."""

_FEW_FEATURES = 8
"""Up to here neighbours can be very close relative to the data's spread, and float64 costs little."""

_FEW_NEIGHBORS = 12


def nearest(queries: Tensor, references: Tensor, k: int = 1, measure: str = "euclidean", **options: Any) -> Tensor:
    """Return the indices `(N, k)` of the `k` of `(M, D)` that are nearest to each of `(N, D)`, the nearest first.

    It takes the measures and options of `pairwise`. Only a piece of the N x M distances exists at any time.

    Example:
        >>> torchfeat.functional.nearest(torch.tensor([[0.9]]), torch.tensor([[0.0], [1.0], [5.0]]), k=2)
        tensor([[1, 0]])
    """
    pairwise(queries[:0], references[:1], measure, **options)  # For its checks.
    if not 1 <= k <= references.shape[0]:
        raise ValueError(f"k must be from 1 to the number of references, {references.shape[0]}, got {k}")
    return search(queries, references, k, measure, **options)


def search(queries: Tensor, references: Tensor, k: int = 1, measure: str = "euclidean", **options: Any) -> Tensor:
    """Do what `nearest` does, for inputs that are known to be right."""
    queries, references = queries.detach(), references.detach()
    dtype = torch.promote_types(torch.promote_types(queries.dtype, references.dtype), torch.float32)
    blocks: list[Callable[[Tensor], Tensor]]
    if measure == "cosine" or (measure == "euclidean" and not is_few(queries)):
        dtype = torch.float64 if queries.shape[1] <= _FEW_FEATURES else dtype
        weight, bias = _ranking(references.to(dtype), measure)
        fast = gpu_kernels(f"{__name__}_triton", queries, weight, nanoseconds=1e-4 * queries.shape[0] * weight.numel())
        if fast and dtype == torch.float32 and k <= fast.MOST_NEIGHBORS and len(queries):
            return map_chunks(
                lambda rows: fast.smallest(rows.float(), weight, bias, k), queries, floats_each=weight.shape[1]
            )
        weights, biases = weight.split(_BLOCK), bias.split(_BLOCK)
        blocks = [functools.partial(linear, weight=w, bias=b) for w, b in zip(weights, biases, strict=True)]
    else:
        blocks = [
            functools.partial(pairwise, b=b.to(dtype), measure=measure, **options) for b in references.split(_BLOCK)
        ]

    def among_all(rows: Tensor) -> Tensor:
        rows = rows.to(dtype)
        if len(blocks) == 1:
            return smallest(blocks[0](rows), k)
        scores, indices = [], []
        for number, block in enumerate(blocks):
            every = block(rows)
            best = smallest(every.clone() if k > 1 else every, min(k, every.shape[1]))
            scores.append(every.gather(1, best))
            indices.append(best + number * _BLOCK)
        return torch.cat(indices, 1).gather(1, smallest(torch.cat(scores, 1), k))

    return map_chunks(among_all, queries, floats_each=min(references.shape[0], _BLOCK))


def _ranking(references: Tensor, measure: str) -> tuple[Tensor, Tensor]:
    """Return the linear function of a query that ranks the references as their distances do."""
    if measure == "cosine":
        return -unit_length(references, 1), references.new_zeros(references.shape[0])
    # This is |x - c|^2 - |x - origin|^2. With small weights, data far from zero keeps its precision.
    origin = references.mean(0)
    centered = references - origin
    return -2 * centered, (centered * (centered + 2 * origin)).sum(1)


def smallest(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's `k` smallest scores, in order. `scores` may be overwritten."""
    if not scores.is_cpu or k > _FEW_NEIGHBORS or is_transformed(scores):
        return scores.argmin(1, keepdim=True) if k == 1 else scores.topk(k, largest=False).indices
    if fast := kernels(f"{__name__}_kernels", scores, nanoseconds=0.2 * k * scores.numel()):
        found = torch.empty(len(scores), k, dtype=torch.int64)
        fast.smallest(scores.contiguous(), found)
        return found
    # NumPy's arg-min is vectorised and torch's is not: five passes of it take a third of the time of `topk`.
    values = scores.contiguous().numpy()
    rows, columns = np.arange(len(values)), np.empty((len(values), k), np.int64)
    for rank in range(k):
        columns[:, rank] = values.argmin(1)
        if rank + 1 < k:
            values[rows, columns[:, rank]] = np.inf
    return torch.from_numpy(columns)


def squared_distances_to(queries: Tensor, references: Tensor, indices: Tensor) -> Tensor:
    """Return the squared distance `(N, k)` from each query to the references `indices[n]`, differentiably."""
    floats_each = queries.shape[1] * indices.shape[1]
    return map_chunks(
        lambda rows, chosen: _squared_distances_to(rows, references, chosen), queries, indices, floats_each=floats_each
    )


@fused(
    "n d, m d, n _ -> n _",
    nanoseconds=lambda queries, references, indices: 0.6 * queries.numel() * indices.shape[1],
    typical={"n": 5000, "m": 200, "d": 128},
)
def _squared_distances_to(queries: Tensor, references: Tensor, indices: Tensor) -> Tensor:
    differences = references.index_select(0, indices.flatten()).unflatten(0, indices.shape) - queries[:, None]
    return (differences * differences).sum(2)
