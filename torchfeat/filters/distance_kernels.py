"""The CPU kernels behind `distance`. One sweep along a row builds the lower envelope of its parabolas."""

import numba
import numpy as np
from numpy import uint64

from torchfeat.core.fusion.handwritten import threaded

_NONE = 1 << 20
"""A row that is farther than any in an image."""


@threaded()
def lowest(threads: int, costs: np.ndarray, unit: int, best: np.ndarray) -> None:
    """Fill `best` as `distance._lowest` does, for rows `(N, L)`."""
    for thread in numba.prange(threads):
        places = np.empty(costs.shape[1], np.int64)
        values = np.empty(costs.shape[1], np.float64)
        for row in range(len(costs) * thread // threads, len(costs) * (thread + 1) // threads):
            _lowest_of_row(costs[row], unit, places, values, best[row])


@numba.njit(nogil=True, error_model="numpy")
def _lowest_of_row(costs: np.ndarray, unit: int, places: np.ndarray, values: np.ndarray, best: np.ndarray) -> None:
    for j in range(len(costs)):
        places[j], values[j] = j, costs[j] / unit + j * j
    _envelope(places, values, len(costs), best)


@threaded()
def to_sites(threads: int, masks: np.ndarray, distances: np.ndarray, sites: np.ndarray) -> None:
    """Fill `distances` `(N, H, W)`, and `sites` unless that is empty. Threads share the rows of all planes."""
    count, height = masks.shape[:2]
    for thread in numba.prange(threads):
        _to_sites(masks, count * height * thread // threads, count * height * (thread + 1) // threads, distances, sites)


@numba.njit(nogil=True, error_model="numpy")
def _to_sites(masks: np.ndarray, start: int, end: int, distances: np.ndarray, sites: np.ndarray) -> None:
    height, width = masks.shape[1:]
    nearest = np.empty((height, width), np.int32)
    places, values, best = np.empty(width, np.int64), np.empty(width, np.float64), np.empty(width, np.int64)
    for index in range(start, end):
        plane, y = divmod(index, height)
        if index == start or y == 0:
            _nearest_rows(masks[plane], nearest)
        rows, line, count = nearest[y], distances[plane, y], uint64(0)
        for x in range(width):
            down = rows[x] - y
            places[count], values[count] = x, down * down + x * x
            count += uint64(abs(down) < height)
        if count:
            _envelope(places, values, np.int64(count), best)
            for x in range(width):
                down, right = rows[uint64(best[x])] - y, best[x] - x
                line[x] = down * down + right * right
        else:
            line[:] = height * height + width * width
        for x in range(width):
            line[x] = np.sqrt(line[x])
        for x in range(width if len(sites) else 0):
            sites[plane, y, x] = rows[best[x]] * width + best[x] if count else -1


@numba.njit(nogil=True)
def _nearest_rows(mask: np.ndarray, nearest: np.ndarray) -> None:
    """Find the row of the nearest site in each pixel's column, by a sweep down and a sweep up."""
    last = np.full(mask.shape[1], -_NONE, np.int32)
    for y in range(len(mask)):
        for x in range(len(last)):
            nearest[y, x] = last[x] = y if mask[y, x] else last[x]
    last[:] = _NONE
    for y in range(len(mask) - 1, -1, -1):
        for x in range(len(last)):
            last[x] = y if mask[y, x] else last[x]
            nearest[y, x] = last[x] if last[x] - y < y - nearest[y, x] else nearest[y, x]


@numba.njit(nogil=True, error_model="numpy")
def _envelope(places: np.ndarray, values: np.ndarray, count: int, best: np.ndarray) -> None:
    """Set `best[x]` to the place j that minimises `value - 2 x j`. Those are the lower convex hull of (j, value)."""
    one, size = uint64(1), uint64(1)
    for index in range(1, count):
        place, value = places[index], values[index]
        while size > one:
            last, before = size - one, size - one - one
            rise, run = values[last] - values[before], places[last] - places[before]
            if rise * (place - places[last]) < (value - values[last]) * run:
                break
            size = last
        places[size], values[size] = place, value
        size += one
    # Each corner takes over after the x where it ties with the one before. Marking those needs no branch.
    best[:] = 0
    best[0] = places[0]
    for index in range(1, np.int64(size)):
        tie = (values[index] - values[index - 1]) / (2 * (places[index] - places[index - 1]))
        if tie < len(best) - 1:
            best[uint64(max(tie + 1, 0.0))] = places[index]
    running = 0
    for x in range(len(best)):
        best[x] = running = max(running, best[x])
