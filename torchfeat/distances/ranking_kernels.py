"""The CPU kernel behind `ranking.smallest`."""

from typing import Any

import numba
import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from torchfeat._runtime.kernels import portion, threaded

_LANES = 32


def smallest(scores: Tensor, *, k: int) -> Tensor:
    """Do what `ranking.smallest` does."""
    columns = scores.new_empty(len(scores), k, dtype=torch.int64)
    _smallest_scores(scores, columns)
    return columns


@threaded()
def _smallest_scores(thread: int, threads: int, scores: np.ndarray, columns: np.ndarray) -> None:
    """Fill `columns` `(N, k)` with the places of each row's smallest scores, in order.

    One vectorised pass finds the least score in each of 32 interleaved lanes. Each of the k rounds then takes the
    best lane, and reads only that lane again. Indices are unsigned, so that Numba does not test them for wrapping.
    """
    (start, end), width, lanes = portion(len(scores), thread, threads), uint64(scores.shape[1]), uint64(_LANES)
    running = np.full(width + lanes, np.inf, scores.dtype)
    least, taken = running[max(width, lanes) :], np.empty(columns.shape[1], scores.dtype)
    for row in range(start, end):
        values = scores[row]
        for column in range(width):  # Updating one array of lanes in place would compile to slow masked stores.
            running[column + lanes] = _lesser(values[column], running[column])
        for rank in range(columns.shape[1]):
            best = _place_of_least(least, uint64(0), uint64(1))
            first = (best + max(width, lanes)) % lanes
            found = _place_of_least(values, first, lanes)
            columns[row, rank] = found
            if rank + 1 == columns.shape[1]:
                break
            taken[rank], values[found] = values[found], np.inf
            lowest = values[first]
            for other in range(first + lanes, width, lanes):
                lowest = _lesser(values[other], lowest)
            least[best] = lowest
        for rank in range(columns.shape[1] - 2, -1, -1):
            values[columns[row, rank]] = taken[rank]


@numba.njit(inline="always")
def _lesser(a: float, b: float) -> float:
    return a if a < b else b


@numba.njit(inline="always")
def _place_of_least(values: np.ndarray, start: Any, step: Any) -> Any:
    place, lowest = start, values[start]
    for other in range(start + step, uint64(len(values)), step):
        place = other if values[other] < lowest else place
        lowest = _lesser(values[other], lowest)
    return place
