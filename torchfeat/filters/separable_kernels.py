"""The CPU kernel behind `separable._two_passes`, for even and odd taps. A row stays in cache between the passes."""

from typing import Any

import numba
import numpy as np
from numpy import uint64

from torchfeat.core.fusion.handwritten import threaded

PAIRS = 4
"""Pairs of opposite taps that share each load and store of the sums."""


@threaded()
def two_passes(
    threads: int,
    planes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    halves: np.ndarray,
    signs: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill `result` `(N, K, H, W)` from `planes` `(N, H, W)`.

    `rows` and `columns` give the source of each place of a plane with its margins. `halves[k, axis]` are the taps from
    the middle outwards: that one, and then a multiple of `PAIRS`. `signs[k, axis]` is -1 for odd taps and else 1.
    """
    count, height = planes.shape[:2]
    for thread in numba.prange(threads):
        start, end = count * height * thread // threads, count * height * (thread + 1) // threads
        _two_passes(planes, start, end, rows, columns, halves, signs, result)


@numba.njit(nogil=True)
def _two_passes(
    planes: np.ndarray, start: int, end: int, rows: Any, columns: Any, halves: Any, signs: Any, result: np.ndarray
) -> None:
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
    for tap in range(1, len(taps), PAIRS):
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
