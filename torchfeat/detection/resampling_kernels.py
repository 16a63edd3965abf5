"""The CPU kernel behind `resampling._interpolate`, whose compiled form gathers columns several times slower."""

from typing import Any

import numba
import numpy as np
from numpy import uint64
from torch import Tensor

from torchfeat._runtime.kernels import portion, threaded

_ROWS = 4
"""Rows that share each load of a column's index and share."""


def interpolate(images: Tensor, *tables: Tensor) -> Tensor:
    """Do what `resampling._interpolate` does."""
    above, below, down, left, _, across = tables
    result = images.new_empty(*images.shape[:2], len(down), len(across))
    _bilinear(images.flatten(0, 1), above, below, down, left, across, result.flatten(0, 1))
    return result


@threaded(fastmath={"contract"})
def _bilinear(
    thread: int,
    threads: int,
    planes: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    down: np.ndarray,
    left: np.ndarray,
    across: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill `result` `(N, Y, X)` from `planes` `(N, H, W)`. The right neighbour of a column is the next, or itself."""
    height, lines = result.shape[1], result.reshape(-1, result.shape[2])
    mixed = np.empty((_ROWS, planes.shape[2] + 1), planes.dtype)
    first, end = portion(len(lines), thread, threads)
    last = end - 1
    for start in range(first, end, _ROWS):
        for row in range(_ROWS):
            plane, y = divmod(min(start + row, last), height)
            _mix(planes[plane, above[y]], planes[plane, below[y]], down[y], mixed[row])
        a, b = lines[start], lines[min(start + 1, last)]
        c, d = lines[min(start + 2, last)], lines[min(start + 3, last)]
        for x in range(uint64(len(left))):
            column, share = uint64(left[x]), across[x]
            a[x], b[x] = _between(mixed[0], column, share), _between(mixed[1], column, share)
            c[x], d[x] = _between(mixed[2], column, share), _between(mixed[3], column, share)


@numba.njit(fastmath={"contract"})
def _mix(upper: np.ndarray, lower: np.ndarray, share: float, line: np.ndarray) -> None:
    for x in range(uint64(len(upper))):
        line[x] = upper[x] + (lower[x] - upper[x]) * share
    line[-1] = line[-2]


@numba.njit(inline="always")
def _between(line: np.ndarray, column: Any, share: float) -> float:
    return line[column] + (line[column + uint64(1)] - line[column]) * share
