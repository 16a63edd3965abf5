"""The CPU kernel behind `search.smallest`."""

from typing import Any

import numba
import numpy as np
from numpy import uint64

from torchfeat.core.fusion.handwritten import threaded

_LANES = 32


@threaded()
def smallest(threads: int, scores: np.ndarray, columns: np.ndarray) -> None:
    """Fill `columns` `(N, k)` with the places of each row's smallest scores, in order.

    One vectorised pass finds the least score in each of 32 interleaved lanes. Each of the k rounds then takes the
    best lane, and reads only that lane again. Indices are unsigned, so that Numba does not test them for wrapping.
    """
    count, width, lanes = len(scores), uint64(scores.shape[1]), uint64(_LANES)
    for thread in numba.prange(threads):
        running = np.full(width + lanes, np.inf, scores.dtype)
        least = running[max(width, lanes) :]
        for row in range(count * thread // threads, count * (thread + 1) // threads):
            values = scores[row]
            for column in range(width):  # Updating one array of lanes in place would compile to slow masked stores.
                running[column + lanes] = _lesser(values[column], running[column])
            for rank in range(columns.shape[1]):
                best = _place_of_least(least, uint64(0), uint64(1))
                first = (best + max(width, lanes)) % lanes
                found = _place_of_least(values, first, lanes)
                columns[row, rank] = found
                if rank + 1 == columns.shape[1]:  # So a search for one leaves the scores as they are.
                    break
                values[found] = np.inf
                lowest = values[first]
                for other in range(first + lanes, width, lanes):
                    lowest = _lesser(values[other], lowest)
                least[best] = lowest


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
