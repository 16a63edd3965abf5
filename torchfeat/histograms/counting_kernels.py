"""The CPU kernels behind `places.locate`, `Hard.count` and `Soft.count`.

They work on runs of values in simple loops, which vectorise. Only the counting itself takes one value at a time.
Indices are unsigned, so that Numba does not wrap them.
"""

from typing import Any

import numba
import numpy as np
from numpy import int32, uint64

from torchfeat.core.fusion.handwritten import threaded

LANES = 8
"""Successive pixels often share a bin. Each counts in its own copy, so that it need not wait for the last."""

_RUN = 2048


@threaded()
def locate(threads: int, values: np.ndarray, edges: np.ndarray, places: np.ndarray) -> None:
    """Fill `places` `(B, C, N)` with how many of its channel's sorted `edges` each value has reached."""
    length = values.shape[2]
    for thread in numba.prange(threads):
        start, end = length * thread // threads, length * (thread + 1) // threads
        for image in range(len(values)):
            for channel in range(len(edges)):
                _locate(values[image, channel, start:end], edges[channel], places[image, channel, start:end])


@numba.njit(error_model="numpy")
def _locate(values: np.ndarray, edges: np.ndarray, places: np.ndarray) -> None:
    """Guess each place as if the edges were evenly spaced. Walk from there if an edge strays enough to matter."""
    count, first, gaps = len(edges), np.float64(edges[0]), np.searchsorted(edges, edges[-1])
    scale, stray, doubts = max(gaps, 1) / (edges[-1] - first), 1e-6, int32(0)
    for index in range(gaps + 1):
        stray = max(stray, abs((edges[index] - first) * scale - index) + 1e-6)
    for index in range(len(values)):
        guess = (values[index] - first) * scale + 1
        guess = guess if guess > 0 else 0.0
        guess = guess if guess < gaps + 1 else gaps + 1.0
        place = int32(guess)
        place = place if abs(guess - place - 0.5) < 0.5 - stray else int32(~place)
        places[index], doubts = place, int32(doubts | place)
    for index in range(len(values) if doubts < 0 else 0):
        if places[index] < 0:
            value, found = values[index], ~places[index]
            while found > 0 and value < edges[uint64(found - 1)]:
                found -= 1
            while found < count and value >= edges[uint64(found)]:
                found += 1
            places[index] = found


@threaded()
def count(
    threads: int,
    values: np.ndarray,
    edges: Any,
    rules: np.ndarray,
    group: int,
    shifts: Any,
    weights: Any,
    sums: np.ndarray,
) -> None:
    """Add to `sums` `(B, parts, slots + 1, 1 or LANES)` the votes of each part of each image of `values` `(B, C, N)`.

    A row of `rules` holds a channel's bins, stride and start, what a value outside adds to the slot, and the slope,
    intercept and binary places of a line. That takes a byte to its place, or, for floats among `edges`, a place to
    itself. `shifts` and `weights` may be None.
    """
    parts, length = sums.shape[1], values.shape[2]
    for task in numba.prange(len(sums) * parts):
        image, part = divmod(np.int64(task), parts)
        span = length * part // parts, length * (part + 1) // parts
        _count_part(values[image], edges, rules, group, shifts, weights, image, span, sums[image, part])


@numba.njit
def _count_part(
    values: np.ndarray,
    edges: Any,
    rules: np.ndarray,
    group: int,
    shifts: Any,
    weights: Any,
    image: int,
    span: Any,
    sums: np.ndarray,
) -> None:
    places, buffer = np.empty(_RUN, int32), np.empty(_RUN, int32)
    dropped, lanes, flat = int32(len(sums) - 1), int32(sums.shape[1]), sums.ravel()
    for first in range(0, len(rules), group):
        for start in range(span[0], span[1], _RUN):
            end = min(start + _RUN, span[1])
            slots = buffer[: end - start]
            for index in range(len(slots)):
                slots[index] = 0 if shifts is None else shifts[uint64(start + index)]
            for channel in range(first, first + group):
                if edges is None:
                    _add_axis(values[channel, start:end], rules[channel], slots)
                else:
                    _locate(values[channel, start:end], edges[channel], places)
                    _add_axis(places, rules[channel], slots)
            for index in range(len(slots)):
                slots[index] = min(slots[index], dropped) * lanes + (index & (lanes - 1))
            for index in range(len(slots)):
                flat[np.uint32(slots[index])] += 1 if weights is None else weights[image, uint64(start + index)]


@numba.njit
def _add_axis(codes: np.ndarray, rule: np.ndarray, slots: np.ndarray) -> None:
    bins, stride, start, outside, slope, intercept, point = rule
    for index in range(len(slots)):
        place = int32(int32(int32(codes[index] * slope + intercept) >> (point & 31)) - 1)
        nearest = min(max(place, int32(0)), int32(bins - 1))
        slots[index] += nearest * stride + start + (0 if nearest == place else outside)


@threaded()
def share(
    threads: int,
    values: np.ndarray,
    knots: np.ndarray,
    rules: np.ndarray,
    axes: Any,
    shifts: Any,
    weights: Any,
    sums: np.ndarray,
) -> None:
    """Do what `count` does for linear votes between `knots`, into `sums` `(B, parts, slots)`.

    A row of `rules` holds a channel's bins, stride and start, and whether it is circular. `axes` is (0, 1, ...) for a
    group. Its length is part of the type, so the loops over corners unroll.
    """
    parts, length = sums.shape[1], values.shape[2]
    for task in numba.prange(len(sums) * parts):
        image, part = divmod(np.int64(task), parts)
        span = length * part // parts, length * (part + 1) // parts
        _share_part(values[image], knots, rules, axes, shifts, weights, image, span, sums[image, part])


@numba.njit
def _share_part(
    values: np.ndarray,
    knots: np.ndarray,
    rules: np.ndarray,
    axes: Any,
    shifts: Any,
    weights: Any,
    image: int,
    span: Any,
    sums: np.ndarray,
) -> None:
    ends, onward = np.empty((len(axes), 2, _RUN), int32), np.empty((len(axes), _RUN), values.dtype)
    for first in range(0, len(rules), len(axes)):
        for start in range(span[0], span[1], _RUN):
            end = min(start + _RUN, span[1])
            for axis in axes:
                _between(
                    values[first + axis, start:end], knots[first + axis], rules[first + axis], ends[axis], onward[axis]
                )
            for index in range(uint64(end - start)):
                for corner in range(1 << len(axes)):
                    slot = 0 if shifts is None else shifts[uint64(start) + index]
                    vote = 1.0 if weights is None else weights[image, uint64(start) + index]
                    for axis in range(len(axes)):
                        slot += ends[axis, (corner >> axis) & 1, index]
                        vote *= onward[axis, index] if (corner >> axis) & 1 else 1 - onward[axis, index]
                    sums[uint64(slot)] += vote


@numba.njit(error_model="numpy")
def _between(values: np.ndarray, knots: np.ndarray, rule: np.ndarray, ends: np.ndarray, onward: np.ndarray) -> None:
    """Fill in the slots of the centres below and above each value, and its share in the second."""
    bins, stride, start, circular = rule
    _locate(values, knots[1:], ends[0])
    for index in range(len(values)):
        lower = min(ends[0, index], max(bins - 2 + circular, 0))
        below, above = knots[uint64(lower)], knots[uint64(lower + 1)]
        value = values[index]
        onward[index] = 0 if value <= below else 1 if value >= above else (value - below) / (above - below)
        ends[0, index], ends[1, index] = start + lower * stride, start + (lower + 1 if lower + 1 < bins else 0) * stride
