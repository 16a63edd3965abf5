"""The CPU kernel behind `separable._two_passes`, for even and odd taps. A row stays in cache between the passes."""

from typing import Any

import numba
import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from torchfeat._runtime import constant, empty
from torchfeat._runtime.kernels import portion, threaded
from torchfeat.filters.borders import sources
from torchfeat.filters.separable import Factors, symmetries

_PAIRS = 4
"""Pairs of opposite taps that share each load and store of the sums."""


def all_responses(images: Tensor, *, factors: Factors, border: str) -> Tensor:
    """Do what `separable._all_responses` does."""
    return two_passes(images.flatten(0, 1), factors=factors, border=border).view(len(images), -1, *images.shape[2:])


def two_passes(planes: Tensor, *, factors: Factors, border: str) -> Tensor:
    """Do what `separable._two_passes` does."""
    halves, signs = _halves(factors, planes.dtype)
    margins = [sources(size, halves.shape[2] - 1, border) for size in planes.shape[1:]]
    result = empty((len(planes), len(factors), *planes.shape[1:]), planes)
    _separable_filter(planes, *margins, halves, signs, result)
    return result


@constant
def _halves(factors: Factors, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the taps and the signs as the kernel takes them."""
    length = 1 + max(1, -(-(max(map(len, factors[0])) // 2) // _PAIRS)) * _PAIRS
    outwards = [[(*taps[len(taps) // 2 :], *[0] * length)[:length] for taps in pair] for pair in factors]
    halves = torch.tensor(outwards, dtype=dtype, device="cpu")
    return halves, halves.new_tensor(symmetries(factors))


@threaded()
def _separable_filter(
    thread: int, threads: int, planes: np.ndarray, rows: Any, columns: Any, halves: Any, signs: Any, result: np.ndarray
) -> None:
    """Fill `result` `(N, K, H, W)` from `planes` `(N, H, W)`.

    `rows` and `columns` give the source of each place of a plane with its margins. `halves[k, axis]` are the taps from
    the middle outwards: that one, and then a multiple of `_PAIRS`. `signs[k, axis]` is -1 for odd taps and else 1.
    """
    start, end = portion(planes.shape[0] * planes.shape[1], thread, threads)
    (_, height, width), line = planes.shape, np.empty(len(columns), planes.dtype)
    margin, along = (len(columns) - width) // 2, np.arange(len(columns))
    pixels, middle, starts = planes.ravel(), line[margin : margin + width], np.empty(2 * margin + 1, np.int64)
    for index in range(start, end):
        plane, y = divmod(index, height)
        for tap in range(len(starts)):
            starts[tap] = (plane * height + rows[y + tap]) * width
        for kernel in range(len(halves)):
            _sum_pairs(pixels, starts, margin, halves[kernel, 0], signs[kernel, 0], middle)
            for x in range(margin):
                line[x], line[-1 - x] = middle[columns[x]], middle[columns[-1 - x]]
            _sum_pairs(line, along, margin, halves[kernel, 1], signs[kernel, 1], result[plane, kernel, y])


@numba.njit(nogil=True, fastmath={"contract"})
def _sum_pairs(values: np.ndarray, starts: Any, middle: int, taps: np.ndarray, sign: float, sums: np.ndarray) -> None:
    """Set `sums` to `taps[0] * run(0)` plus each `taps[t] * (run(t) + sign * run(-t))`, given where runs start."""
    own, weight = uint64(starts[middle]), taps[0]
    for tap in range(1, len(taps), _PAIRS):
        w0, w1, w2, w3 = taps[tap], taps[tap + 1], taps[tap + 2], taps[tap + 3]
        a0, a1, a2, a3 = _four(starts, middle + tap, 1)
        b0, b1, b2, b3 = _four(starts, middle - tap, -1)
        for x in range(uint64(len(sums))):
            near = w0 * (values[a0 + x] + sign * values[b0 + x]) + w1 * (values[a1 + x] + sign * values[b1 + x])
            far = w2 * (values[a2 + x] + sign * values[b2 + x]) + w3 * (values[a3 + x] + sign * values[b3 + x])
            sums[x] = near + far + (sums[x] if tap > 1 else weight * values[own + x])


@numba.njit(inline="always")
def _four(starts: np.ndarray, first: int, step: int) -> Any:
    return (
        uint64(starts[first]),
        uint64(starts[first + step]),
        uint64(starts[first + 2 * step]),
        uint64(starts[first + 3 * step]),
    )
