"""The exact nearest-neighbour search behind k-means, the encoders and the classifier.

A matrix product gives Euclidean distances as small differences of large numbers, which float32 gets wrong where the
data has groups far apart. So the definition takes its product in float64. The faster forms take a cheaper one, bound
its error, and compute true distances for the few references that this leaves in doubt.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, is_plain, map_chunks, op
from torchfeat.core.numerics import unit_length
from torchfeat.distances.measures import pairwise
from torchfeat.distances.pairing import squared_euclidean
from torchfeat.distances.ranking import smallest
from torchfeat.distances.screening import screened

BLOCK = 8192
"""The most references in one product. More would leave too few queries in a chunk for the product to be fast."""

_MAX_KERNEL_NEIGHBORS, _MAX_TRITON_NEIGHBORS = 128, 16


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
    dtype = torch.promote_types(torch.promote_types(queries.dtype, references.dtype), torch.float32)
    queries, references = queries.detach().to(dtype), references.detach().to(dtype)
    if measure == "euclidean":
        return _euclidean(queries, references, k=k)
    if measure != "cosine":
        return _in_blocks(functools.partial(pairwise, measure=measure, **options), queries, references, k)
    # Unit vectors rank by distance as they do by angle. A zero vector gets an axis of its own, at right angles to all.
    references = unit_length(references, 1)
    references = torch.cat([references, (references.abs().amax(1, keepdim=True) == 0).to(dtype)], 1)

    def by_angle(rows: Tensor) -> Tensor:
        rows = torch.cat([unit_length(rows, 1), torch.zeros_like(rows[:, :1])], 1)
        found = _euclidean(rows, references, k=k)
        return found.where(rows.abs().amax(1, keepdim=True) != 0, torch.arange(k, device=rows.device))

    return map_chunks(by_angle, queries, floats_each=queries.shape[1] // 2)


def _in_blocks(distances: Callable[[Tensor, Tensor], Tensor], queries: Tensor, references: Tensor, k: int) -> Tensor:
    def among_all(rows: Tensor) -> Tensor:
        scores, indices = [], []
        for start, block in _blocks(references):
            every = distances(rows, block)
            best = smallest(every, k=min(k, block.shape[0]))
            scores.append(every.gather(1, best))
            indices.append(best + start)
        return indices[0] if len(indices) == 1 else torch.cat(indices, 1).gather(1, smallest(torch.cat(scores, 1), k=k))

    return map_chunks(among_all, queries, floats_each=min(references.shape[0], BLOCK))


def _by_screening(queries: Tensor, references: Tensor, *, k: int) -> Tensor | None:
    """Screen with a float32 product. It branches on the result, which on a GPU would synchronise with the host."""
    if not (queries.is_cpu and is_plain(queries, references) and len(queries)):
        return None
    if len(references) <= BLOCK:
        return screened(queries, references, k)
    found = torch.cat([screened(queries, block, min(k, len(block))) + start for start, block in _blocks(references)], 1)
    found = found.sort(1).values

    def merged(rows: Tensor, found: Tensor) -> Tensor:
        distances = (references[found].double() - rows[:, None]).square().sum(2)
        return found.gather(1, distances.argsort(dim=1, stable=True)[:, :k])

    return map_chunks(merged, queries, found, floats_each=4 * found.shape[1] * queries.shape[1])


def _blocks(references: Tensor) -> list[tuple[int, Tensor]]:
    return [(number * BLOCK, block) for number, block in enumerate(references.split(BLOCK))]


def _takes(max_neighbors: int) -> Callable[..., bool]:
    return lambda queries, _, k: queries.dtype == torch.float32 and k <= max_neighbors


@op(
    cost=0.02,
    pairwise=True,
    eager=_by_screening,
    cpu=Kernel("search_kernels.euclidean", when=_takes(_MAX_KERNEL_NEIGHBORS)),
    cuda=Kernel("search_triton.euclidean", when=_takes(_MAX_TRITON_NEIGHBORS), is_proven=False),
)
def _euclidean(queries: Tensor, references: Tensor, *, k: int) -> Tensor:
    def distances(rows: Tensor, block: Tensor) -> Tensor:
        # A product rounds equal references differently. So all that are within its rounding of the nearest tie with it.
        every = squared_euclidean(rows, block)
        least, spread = every.amin(1, keepdim=True), (rows - block.mean(0)).square().sum(1, keepdim=True)
        return torch.where(every <= least * (1 + torch.finfo(least.dtype).eps) + 2.0**-47 * spread, least, every)

    return _in_blocks(distances, queries, references, k)


@op(cost=3, cpu=Kernel("search_kernels.to_chosen"))
def squared_distances_to(queries: Tensor, references: Tensor, indices: Tensor) -> Tensor:
    """Return the squared distance `(N, k)` from each query to the references `indices[n]`, differentiably."""
    floats_each = queries.shape[1] * indices.shape[1]
    return map_chunks(
        lambda rows, chosen: _to_chosen(rows, references, chosen), queries, indices, floats_each=floats_each
    )


@op("n d, m d, n _ -> n _", typical={"n": 5000, "m": 200, "d": 128}, cost=3, cpu=Kernel("search_kernels.to_chosen"))
def _to_chosen(queries: Tensor, references: Tensor, indices: Tensor) -> Tensor:
    differences = references.index_select(0, indices.flatten()).unflatten(0, indices.shape) - queries[:, None]
    return (differences * differences).sum(2)
