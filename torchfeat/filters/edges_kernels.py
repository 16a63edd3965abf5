"""The CPU kernel behind `edges._follow`: a flood from each strong pixel, which visits an edge pixel once."""

import numba
import numpy as np

from torchfeat.core.fusion.handwritten import threaded


@threaded()
def follow(threads: int, ridges: np.ndarray, low: float, high: float, edges: np.ndarray) -> None:
    """Set `edges` `(N, H, W)`, which are 0, to 1 on the pieces of `ridges > low` that hold a value above `high`."""
    for thread in numba.prange(threads):
        for plane in range(len(ridges) * thread // threads, len(ridges) * (thread + 1) // threads):
            _flood(ridges[plane], low, high, edges[plane])


@numba.njit(nogil=True)
def _flood(ridges: np.ndarray, low: float, high: float, edges: np.ndarray) -> None:
    height, width = ridges.shape
    waiting, count = np.empty((ridges.size + 1, 2), np.int32), 0
    for y in range(height):
        for x in range(width):  # Without a branch, which edges would make unpredictable.
            is_strong = ridges[y, x] > high
            waiting[count, 0], waiting[count, 1], edges[y, x] = y, x, is_strong
            count += is_strong
    while count:
        count -= 1
        row, column = waiting[count]
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                if (ridges[y, x] > low) & (edges[y, x] == 0):
                    waiting[count, 0], waiting[count, 1], edges[y, x] = y, x, 1
                    count += 1
