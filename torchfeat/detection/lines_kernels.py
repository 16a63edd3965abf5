"""The CPU kernels behind `lines._Accumulator`. They keep one direction's votes in cache."""

import numba
import numpy as np

from torchfeat.core.fusion.handwritten import threaded

_RUN = 2048


@threaded()
def tally(
    threads: int, values: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, votes: np.ndarray
) -> None:
    """Add the `values` `(N,)` of the points (x, y) to `votes` `(bins, rhos)`."""
    for thread in numba.prange(threads):
        cells = np.empty(len(x), np.uint32)
        for direction in range(len(normals) * thread // threads, len(normals) * (thread + 1) // threads):
            _nearest_rhos(x, y, normals[direction, 0], normals[direction, 1], votes.shape[1] // 2, cells)
            _add(values, cells, votes[direction])


@threaded()
def spread(
    threads: int, votes: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` `(B, N)` the entries of `votes` `(B, bins, rhos)` that each point votes for."""
    for thread in numba.prange(threads):
        for start in range(thread * _RUN, len(x), threads * _RUN):
            _spread(votes, x[start : start + _RUN], y[start : start + _RUN], normals, start, sums)


@numba.njit(nogil=True)
def _spread(votes: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, start: int, sums: np.ndarray) -> None:
    cells = np.empty(len(x), np.uint32)
    for direction in range(len(normals)):
        _nearest_rhos(x, y, normals[direction, 0], normals[direction, 1], votes.shape[2] // 2, cells)
        for image in range(len(votes)):
            line, run = votes[image, direction], sums[image, start:]
            for point in range(len(cells)):
                run[point] += line[cells[point]]


@numba.njit(nogil=True)
def _nearest_rhos(x: np.ndarray, y: np.ndarray, cos: float, sin: float, reach: int, cells: np.ndarray) -> None:
    for point in range(len(x)):
        rho = x[point] * cos + y[point] * sin
        cells[point] = np.int32(rho + (0.5 if rho > 0 else -0.5)) + reach


@numba.njit(nogil=True)
def _add(values: np.ndarray, cells: np.ndarray, votes: np.ndarray) -> None:
    for point in range(len(cells)):
        votes[cells[point]] += values[point]
