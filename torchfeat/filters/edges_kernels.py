"""The CPU kernel behind `edges._follow`: a flood through the weak pixels, which visits each of them once."""

import numba
import numpy as np
from numpy import uint8, uint64
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat._runtime.kernels import portion, threaded

_WEAK, _KEPT = 1, 2


def follow(ridges: Tensor, *, low: float, high: float) -> Tensor:
    """Do what `edges._follow` does."""
    edges = empty(ridges.shape, ridges)
    _hysteresis(ridges, ridges.new_tensor([low, high]), edges)
    return edges


@threaded()
def _hysteresis(thread: int, threads: int, ridges: np.ndarray, limits: np.ndarray, edges: np.ndarray) -> None:
    start, end = portion(len(ridges), thread, threads)
    for plane in range(start, end):
        _follow(ridges[plane], limits[0], limits[1], edges[plane])


@numba.njit(nogil=True)
def _follow(ridges: np.ndarray, low: float, high: float, edges: np.ndarray) -> None:
    height, width = ridges.shape
    framed = np.zeros((height + 2, width + 2), uint8)
    for y in range(height):
        for x in range(width):
            framed[y + 1, x + 1] = uint8(ridges[y, x] > low) + uint8(ridges[y, x] > high)
    _flood(framed.ravel(), width + 2)
    for y in range(height):
        for x in range(width):
            edges[y, x] = framed[y + 1, x + 1] == _KEPT


@numba.njit(nogil=True)
def _flood(states: np.ndarray, width: int) -> None:
    """Keep the weak pixels that are joined to a kept one. A push has no branch, which would be unpredictable."""
    around = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    starts = np.zeros(len(states) // 8 * 8 + 8, uint8)
    for pixel in range(uint64(width + 1), uint64(len(states) - width - 1)):
        near = uint8(0)
        for step in around:
            near = uint8(near | states[pixel + uint64(step)])
        starts[pixel] = states[pixel] & uint8(near >> 1)
    waiting, count = np.empty(len(starts) + 1, np.uint32), uint64(0)
    for index, eight in enumerate(starts.view(uint64)):
        for pixel in range(8 * index, 8 * index + 8 * (eight != 0)):
            waiting[count] = pixel
            count += starts[pixel]
    for pixel in waiting[:count]:
        states[pixel] = _KEPT
    while count:
        count -= uint64(1)
        kept = uint64(waiting[count])
        for step in around:
            waiting[count] = other = kept + uint64(step)
            is_weak = states[other] & uint8(_WEAK)
            states[other] += is_weak
            count += is_weak
