"""The CPU kernels behind `distance`. One sweep along a row builds the lower envelope of its parabolas.

That sweep's branches are unpredictable. So most parabolas that cannot win are first removed by vector instructions.
"""

import numba
import numpy as np
import torch
from numpy import float32, int32, uint64
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat._runtime.kernels import portion, threaded
from torchfeat.filters.distance import UNIT

_RIVALS = (1, 2, 4, 8, 16, 32)
"""How far to each side a parabola's rivals are looked for."""

_MARGIN = _RIVALS[-1]

_NOWHERE = 1 << 20
"""A row that is farther than any in an image."""


def lowest(costs: Tensor) -> Tensor:
    """Do what `distance._lowest` does."""
    best = costs.new_empty(costs.shape)
    _lower_envelopes(costs.flatten(0, -2), best.flatten(0, -2))
    return best


@threaded()
def _lower_envelopes(thread: int, threads: int, costs: np.ndarray, best: np.ndarray) -> None:
    line, scratch = np.empty(costs.shape[1]), _scratch(costs.shape[1])
    start, end = portion(len(costs), thread, threads)
    for row in range(start, end):
        for x in range(len(line)):
            line[x] = costs[row, x] * (1 / UNIT)
        _envelope(line, best[row], *scratch)


def transform(maps: Tensor, *, dtype: torch.dtype, soft: bool, with_sites: bool) -> tuple[Tensor, Tensor] | None:
    """Do what `distance._transform` does for masks. Soft maps of zeros and ones are masks too."""
    if soft and (maps * (1 - maps)).abs().sum():
        return None
    distances = empty(maps.shape, maps, dtype)
    sites = empty(maps.shape if with_sites else (0, 1, 1, 1), maps, torch.int64)
    _distance_transform(maps.bool().view(torch.uint8).flatten(0, 1), distances.flatten(0, 1), sites.flatten(0, 1))
    return distances, sites


@threaded()
def _distance_transform(thread: int, threads: int, masks: np.ndarray, distances: np.ndarray, sites: np.ndarray) -> None:
    """Fill `distances` `(N, H, W)`, and `sites` unless that is empty. Threads share the rows of all planes."""
    start, end = portion(masks.shape[0] * masks.shape[1], thread, threads)
    height, width = masks.shape[1:]
    nearest = np.empty((min(height, end - start), width), int32)
    costs, best = np.empty(width), np.empty(width, np.uint32)
    diagonal, scratch, first = float(height * height + width * width), _scratch(width), 0
    for index in range(start, end):
        plane, y = divmod(index, height)
        if index == start or y == 0:
            first = y
            _nearest_rows(masks[plane], first, nearest[: height - first])
        rows, line = nearest[y - first], distances[plane, y]
        for x in range(width):
            costs[x] = min(float(int32(rows[x] - y)) ** 2, diagonal)
        _envelope(costs, best, *scratch)
        for x in range(width):
            line[x] = costs[best[x]] + float(int32(best[x] - x)) ** 2
        for x in range(width):
            line[x] = np.sqrt(line[x])
        for x in range(width if len(sites) else 0):
            sites[plane, y, x] = rows[best[x]] * width + best[x] if costs[best[x]] < diagonal else -1


@numba.njit(nogil=True)
def _nearest_rows(mask: np.ndarray, first: int, nearest: np.ndarray) -> None:
    """Find the row of the nearest site in each pixel's column, for the rows from `first` on, by two sweeps."""
    last, end = np.full(mask.shape[1], -_NOWHERE, int32), first + len(nearest)
    for y in range(end):
        rows = nearest[max(y - first, 0)]
        for x in range(len(last)):
            rows[x] = last[x] = max(last[x], int32((y + _NOWHERE) * (mask[y, x] != 0) - _NOWHERE))
    last[:] = _NOWHERE
    for y in range(len(mask) - 1, first - 1, -1):
        for x in range(len(last)):
            last[x] = min(last[x], int32((y - _NOWHERE) * (mask[y, x] != 0) + _NOWHERE))
        for x in range(len(last) if y < end else 0):
            above, below = nearest[y - first, x], last[x]
            nearest[y - first, x] = below if int32(below + above) < int32(2 * y) else above


@numba.njit
def _scratch(size: int) -> tuple[np.ndarray, ...]:
    return np.full(size + 2 * _MARGIN, 1e30, float32), np.empty(size, np.uint8), np.empty(size, int32), np.empty(size)


@numba.njit(nogil=True, error_model="numpy")
def _envelope(
    costs: np.ndarray, best: np.ndarray, rough: np.ndarray, may_win: np.ndarray, places: np.ndarray, values: np.ndarray
) -> None:
    """Set `best[x]` to the j that minimises `costs[j] + j^2 - 2 x j`: a corner of the lower hull of those points."""
    _compare_with_rivals(costs, rough, may_win)
    one, count, size = uint64(1), uint64(0), uint64(0)
    for j in range(len(costs)):
        places[count] = j
        count += may_win[j]
    for place in places[:count]:
        value = costs[uint64(place)] + float(place) ** 2
        while size > one:
            last, before = size - one, size - one - one
            rise, run = values[last] - values[before], places[last] - places[before]
            if rise * (place - places[last]) < (value - values[last]) * run:
                break
            size = last
        places[size], values[size] = place, value
        size += one
    # Each corner takes over after the x where it ties with the one before.
    for x in range(len(best)):
        best[x] = 0
    for index in range(one, size):
        tie = (values[index] - values[index - one]) / (2 * (places[index] - places[index - one]))
        if tie < len(best) - 1:
            best[uint64(np.int64(max(tie + 1, 0.0)))] = places[index]
    running = np.uint32(places[0])
    for x in range(len(best)):
        best[x] = running = max(running, np.uint32(best[x]))


@numba.njit(nogil=True, fastmath={"contract", "nnan", "ninf", "nsz"})
def _compare_with_rivals(costs: np.ndarray, rough: np.ndarray, may_win: np.ndarray) -> None:
    """Mark each parabola that beats its rivals at some whole x. It gets a head start, which covers all rounding."""
    for j in range(len(costs)):
        rough[uint64(j + _MARGIN)] = costs[j]
    for j in range(len(costs)):
        own = rough[uint64(j + _MARGIN)] * float32(1 - 1e-6) - float32(0.01)
        first, last = float32(int32(-j)), float32(int32(len(costs) - 1 - j))  # Both count from j.
        for gap in _RIVALS:
            before, after = rough[uint64(j + _MARGIN - gap)], rough[uint64(j + _MARGIN + gap)]
            first = max(first, (own - before) * float32(0.5 / gap) - float32(0.5 * gap))
            last = min(last, (after - own) * float32(0.5 / gap) + float32(0.5 * gap))
        may_win[j] = np.ceil(first) <= last
