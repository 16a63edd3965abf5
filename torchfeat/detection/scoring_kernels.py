"""The CPU kernel behind `scoring.correlate`. It computes only the products that a window uses, and stores none."""

import numba
import numpy as np
from numpy import uint64

from torchfeat.core.fusion.handwritten import threaded

TAPS = 8
"""Taps that share each load and store of the sums."""

_PIECE = 2048


@threaded(fastmath={"contract"})
def sum_shifted(threads: int, values: np.ndarray, shifts: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Add `weights[t] * values[n, shifts[t] + p]` for each tap t to `sums[n, p]`. Taps come in rows of `TAPS`."""
    count, length = sums.shape
    for thread in numba.prange(threads):
        done, end = count * length * thread // threads, count * length * (thread + 1) // threads
        while done < end:
            row, start = divmod(done, length)
            size = min(_PIECE, length - start, end - done)
            source, target = values[row, start:], sums[row, start : start + size]
            for group in range(len(shifts)):
                s0, s1, s2, s3, s4, s5, s6, s7 = shifts[group]
                w0, w1, w2, w3, w4, w5, w6, w7 = weights[group]
                for p in range(uint64(size)):
                    first = target[p] + w0 * source[s0 + p] + w1 * source[s1 + p] + w2 * source[s2 + p]
                    second = w3 * source[s3 + p] + w4 * source[s4 + p] + w5 * source[s5 + p]
                    target[p] = first + (second + w6 * source[s6 + p] + w7 * source[s7 + p])
            done += size
