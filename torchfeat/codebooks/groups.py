"""Distances from each row to a few groups of words, which is what the approximate searches spend their time on."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, map_chunks, op
from torchfeat.distances.search import squared_distances_to

FAR = 1e38
"""The distance to an empty place of a group. It is finite, so that such places rank last but are still told apart."""


def map_searches(search: Callable[[Tensor], Tensor], rows: Tensor, candidates: int) -> Tensor:
    """Apply a search that ranks so many candidates a row to chunks of rows, without a gradient."""
    # Longer chunks than would fit a CPU's cache, so that each group is loaded for many rows.
    return map_chunks(search, rows.detach(), floats_each=candidates // 2 if rows.is_cpu else 8 * candidates)


def distances_in_groups(rows: Tensor, words: Tensor, members: Tensor, groups: Tensor) -> Tensor:
    """Return the squared distances `(N, g, m)` from each row to the members of its groups, without a gradient.

    Args:
        rows: `(N, D)`.
        words: `(K, D)`.
        members: `(G, m)`, the words of each group. -1 is an empty place.
        groups: `(N, g)`, the groups of each row.
    """
    return _distances_in_groups(rows.detach(), words.detach().to(rows.dtype), members, groups)


@op(cost=20, cpu=Kernel("groups_kernels.distances_in_groups"))
def _distances_in_groups(rows: Tensor, words: Tensor, members: Tensor, groups: Tensor) -> Tensor:
    chosen = members[groups]
    distances = squared_distances_to(rows, words, chosen.flatten(1).clamp(min=0)).view(chosen.shape)
    return torch.where(chosen < 0, FAR, distances)
