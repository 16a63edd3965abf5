"""The CPU kernel behind `lines._tally`. It keeps one direction's votes in cache."""

import numba
import numpy as np

from torchfeat.core.fusion.handwritten import threaded


@threaded()
def tally(
    threads: int, values: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, votes: np.ndarray
) -> None:
    """Add the `values` `(B, N)` of the points (x, y) to `votes` `(B, bins, rhos)`."""
    for thread in numba.prange(threads):
        cells = np.empty(len(x), np.uint32)
        for direction in range(len(normals) * thread // threads, len(normals) * (thread + 1) // threads):
            _nearest_rhos(x, y, normals[direction, 0], normals[direction, 1], votes.shape[2] // 2, cells)
            for image in range(len(values)):
                _add(values[image], cells, votes[image, direction])


@numba.njit(nogil=True)
def _nearest_rhos(x: np.ndarray, y: np.ndarray, cos: float, sin: float, reach: int, cells: np.ndarray) -> None:
    for point in range(len(x)):
        rho = x[point] * cos + y[point] * sin
        cells[point] = np.int32(rho + (0.5 if rho > 0 else -0.5)) + reach


@numba.njit(nogil=True)
def _add(values: np.ndarray, cells: np.ndarray, votes: np.ndarray) -> None:
    for point in range(len(cells)):
        votes[cells[point]] += values[point]
