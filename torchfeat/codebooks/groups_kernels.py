"""The CPU kernels behind `groups.distances_in_groups`. They go group by group, so that its words stay in cache."""

import numba
import numpy as np
from torch import Tensor

from torchfeat._runtime.kernels import portion, threaded
from torchfeat.codebooks.groups import FAR


def distances_in_groups(rows: Tensor, words: Tensor, members: Tensor, groups: Tensor) -> Tensor:
    """Do what `groups.distances_in_groups` does."""
    distances = rows.new_empty(*groups.shape, members.shape[1])
    _group_distances(rows, words, members, groups, distances)
    return distances


@numba.njit(nogil=True)
def _by_group(groups: np.ndarray, count: int) -> np.ndarray:
    """Return the flat indices that sort `groups`, whose values lie below `count`."""
    flat, starts = groups.ravel(), np.zeros(count + 1, np.int64)
    for group in flat:
        starts[group + 1] += 1
    starts, order = np.cumsum(starts), np.empty(len(flat), np.int64)
    for pair, group in enumerate(flat):
        order[starts[group]] = pair
        starts[group] += 1
    return order


@threaded(fastmath={"reassoc", "contract"})
def _group_distances(
    thread: int,
    threads: int,
    rows: np.ndarray,
    words: np.ndarray,
    members: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` `(N, g, m)`. Four words share each load of a row."""
    last, zero = members.shape[1] - 1, rows.dtype.type(0)
    pairs = _by_group(groups, len(members))
    start, end = portion(len(pairs), thread, threads)
    for pair in pairs[start:end]:
        row, rank = divmod(pair, groups.shape[1])
        group = groups[row, rank]
        for first in range(0, last + 1, 4):
            places = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            i, j = max(members[group, places[0]], 0), max(members[group, places[1]], 0)
            k, m = max(members[group, places[2]], 0), max(members[group, places[3]], 0)
            a = b = c = d = zero
            for feature in range(rows.shape[1]):
                value = rows[row, feature]
                p, q = value - words[i, feature], value - words[j, feature]
                r, s = value - words[k, feature], value - words[m, feature]
                a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
            out[row, rank, places[0]], out[row, rank, places[1]] = a, b
            out[row, rank, places[2]], out[row, rank, places[3]] = c, d
        for place in range(last + 1):
            if members[group, place] < 0:
                out[row, rank, place] = FAR
