"""The CPU kernel behind `termwise.summed`. Four rows of each side share each load, and one side stays in cache."""

from typing import Any

import numba
import numpy as np
from numpy import uint64
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat._runtime.kernels import portion, threaded

_CACHED_BYTES = 1 << 19


def summed(a: Tensor, b: Tensor, *, term: str) -> Tensor:
    """Do what `termwise.summed` does. The first side may have more axes before its features."""
    sums = empty((*a.shape[:-1], len(b)), a)
    _termwise_sums(a.flatten(0, -2), b, term == "chi2", sums.flatten(0, -2))
    return sums


@threaded(fastmath={"reassoc", "contract"})
def _termwise_sums(thread: int, threads: int, a: np.ndarray, b: np.ndarray, is_chi_square: bool, sums: Any) -> None:
    start, end = portion(len(b), thread, threads)
    length = max(1, _CACHED_BYTES // (4 * a.strides[0])) * 4
    for first in range(0, len(a), length):
        for column in range(start, end, 4):
            for row in range(first, min(first + length, len(a)), 4):
                rows, columns = _four(row, len(a)), _four(column, end)
                tile = (
                    _tile(a, rows, b, columns, _chi_square) if is_chi_square else _tile(a, rows, b, columns, _absolute)
                )
                for i in range(4):
                    for j in range(4):
                        sums[rows[i], columns[j]] = tile[i][j]


@numba.njit(inline="always")
def _four(first: int, end: int) -> Any:
    """Return four indices from `first`, of which the last ones repeat if `end` is near."""
    return (
        uint64(first),
        uint64(min(first + 1, end - 1)),
        uint64(min(first + 2, end - 1)),
        uint64(min(first + 3, end - 1)),
    )


@numba.njit(inline="always")
def _tile(a: np.ndarray, rows: Any, b: np.ndarray, columns: Any, term: Any) -> Any:
    zero = a.dtype.type(0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for feature in range(uint64(a.shape[1])):
        others = b[columns[0], feature], b[columns[1], feature], b[columns[2], feature], b[columns[3], feature]
        first, second = _add(first, a[rows[0], feature], others, term), _add(second, a[rows[1], feature], others, term)
        third, fourth = _add(third, a[rows[2], feature], others, term), _add(fourth, a[rows[3], feature], others, term)
    return first, second, third, fourth


@numba.njit(inline="always")
def _add(sums: Any, x: Any, y: Any, term: Any) -> Any:
    return sums[0] + term(x, y[0]), sums[1] + term(x, y[1]), sums[2] + term(x, y[2]), sums[3] + term(x, y[3])


@numba.njit
def _absolute(x: Any, y: Any) -> Any:
    return abs(x - y)


@numba.njit(error_model="numpy")
def _chi_square(x: Any, y: Any) -> Any:
    two, tiny = np.float32(2), np.float32(1e-18)
    return (x - y) * ((x - y) / ((two * abs(x) + tiny) + (two * abs(y) + tiny)))
