"""The CPU kernels behind `places.locate`, and behind `Binning.count` and `read` for hard and linear votes.

They work on runs of values in simple loops, which vectorise. Only the counting itself takes one value at a time.
Indices are unsigned, so that Numba does not wrap them.
"""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy import int32, uint64
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat._runtime.kernels import portion, threaded
from torchfeat.histograms.binning import Scheme
from torchfeat.histograms.hard import HardVotes
from torchfeat.histograms.rules import for_kernel

_RUN = 2048


_LANES = 8
"""Successive pixels often share a bin. Each counts in its own copy of the histogram, and need not wait for the last."""


def locate(values: Tensor, edges: Tensor) -> Tensor:
    """Do what `places.locate` does."""
    places = values.new_empty(values.shape, dtype=torch.int64)
    _bin_search(values, edges, places)
    return places


def count(values: Tensor, shifts: Any, weights: Any, *tables: Any, scheme: Scheme, size: int) -> Tensor:
    """Do what `binning._count` does."""
    is_hard, samples = isinstance(scheme, HardVotes), values.shape[2]
    lanes = _LANES if is_hard and 4 * _LANES * size < samples else 1
    dtype = torch.int32 if is_hard and weights is None and samples < 2**31 else torch.float64
    sums = values.new_zeros(len(values), _parts(values), size + 1, lanes, dtype=dtype)
    values, rules = for_kernel(values, *tables, scheme=scheme)
    _histogram_votes(values, *rules, shifts, weights, _parts(values), sums, None, None)
    return (sums.sum((1, 3)) if sums.shape[1] * lanes > 1 else sums.flatten(1))[:, :size].double()


def slopes(
    gradient: Tensor, values: Tensor, shifts: Any, weights: Any, *tables: Any, scheme: Scheme, **_: int
) -> Tensor:
    """Return the gradient of the values in `count`, for linear votes."""
    result = empty(values.shape, values, scheme.dtype)
    values, rules = for_kernel(values, *tables, scheme=scheme)
    _histogram_votes(values, *rules, shifts, weights, _parts(values), _as_sums(gradient), None, result)
    return result


def read(values: Tensor, entries: Tensor, *tables: Any, scheme: Scheme) -> Tensor:
    """Do what `binning._read` does."""
    found = empty(values.shape[::2], entries)
    values, rules = for_kernel(values, *tables, scheme=scheme)
    _histogram_votes(values, *rules, None, None, _parts(values), _as_sums(entries), found, None)
    return found


def _as_sums(entries: Tensor) -> Tensor:
    """Lay out `(B, slots)` for the kernel to read. A row that serves all images is not repeated."""
    return F.pad(entries[:1] if entries.stride(0) == 0 else entries, (0, 1))[:, None, :, None]


def _parts(values: Tensor) -> int:
    """Return into how many parts the kernel is to cut an image, so that each thread has one."""
    return -(-torch.get_num_threads() // len(values))


@threaded()
def _bin_search(thread: int, threads: int, values: np.ndarray, edges: np.ndarray, places: np.ndarray) -> None:
    start, end = portion(values.shape[2], thread, threads)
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
def _histogram_votes(
    thread: int,
    threads: int,
    values: np.ndarray,
    axes: Any,
    numbers: np.ndarray,
    edges: Any,
    knots: Any,
    shifts: Any,
    weights: Any,
    parts: int,
    sums: np.ndarray,
    found: Any,
    slopes: Any,
) -> None:
    """Add to `sums` `(B, parts, slots + 1, lanes)` the votes of each part of each image of `values` `(B, C, N)`.

    With `found` `(B, N)`, it reads `sums` instead, whose first two axes may then have length 1. With `slopes`
    `(B, C, N)`, it gives the derivatives of what it would read. Those two, `shifts` and `weights` may be None.
    The four arguments after `values` are a `rules.Rules`.
    """
    first, end = portion(len(values) * parts, thread, threads)
    for task in range(first, end):
        image, part = divmod(task, parts)
        span = portion(values.shape[2], part, parts)
        own = sums[image % len(sums), part % sums.shape[1]]
        _vote(values[image], axes, numbers, edges, knots, shifts, weights, found, slopes, image, span, own)


@numba.njit
def _vote(
    values: np.ndarray,
    axes: Any,
    numbers: np.ndarray,
    edges: Any,
    knots: Any,
    shifts: Any,
    weights: Any,
    found: Any,
    slopes: Any,
    image: Any,
    span: Any,
    sums: np.ndarray,
) -> None:
    ends, onward = np.empty((len(axes), 2, _RUN), int32), np.empty((len(axes), 2, _RUN), values.dtype)
    for first in range(0, len(numbers), len(axes)):
        for start in range(span[0], span[1], _RUN):
            run = slice(start, min(start + _RUN, span[1]))
            slots = np.zeros(run.stop - start, int32) if shifts is None else shifts[run].astype(int32)
            shares = None if weights is None else weights[image, run]
            means = None if found is None else found[image, run]
            for axis, channel in enumerate(range(first, first + len(axes))):
                if knots is not None:
                    _between(values[channel, run], knots[channel], numbers[channel], ends[axis], onward[axis])
                elif edges is not None:
                    _locate(values[channel, run], edges[channel], ends[0, 0])
                    _add_axis(ends[0, 0], numbers[channel], slots)
                else:
                    _add_axis(values[channel, run], numbers[channel], slots)
            if knots is None:
                _at_slots(slots, shares, sums, means)
            elif slopes is not None:
                _slopes(axes, slots, ends, onward, shares, sums.ravel(), slopes[image, first:, run])
            else:
                _at_corners(axes, slots, ends, onward, shares, sums.ravel(), means)


@numba.njit
def _at_slots(slots: np.ndarray, weights: Any, sums: np.ndarray, found: Any) -> None:
    dropped, lanes, flat = int32(len(sums) - 1), int32(sums.shape[1]), sums.ravel()
    for index in range(len(slots)):
        slots[index] = min(slots[index], dropped) * lanes + (index & (lanes - 1))
    for index in range(len(slots)):
        if found is None:
            flat[np.uint32(slots[index])] += 1 if weights is None else weights[index]
        else:
            found[index] = flat[np.uint32(slots[index])]


@numba.njit
def _at_corners(
    axes: Any, slots: np.ndarray, ends: np.ndarray, onward: np.ndarray, weights: Any, sums: np.ndarray, found: Any
) -> None:
    for index in range(uint64(len(slots))):
        mean = 0.0
        for corner in range(1 << len(axes)):
            slot, share = slots[index], 1.0 if weights is None else weights[index]
            for axis in range(len(axes)):
                slot += ends[axis, (corner >> axis) & 1, index]
                share *= onward[axis, 0, index] if (corner >> axis) & 1 else 1 - onward[axis, 0, index]
            if found is None:
                sums[uint64(slot)] += share
            else:
                mean += sums[uint64(slot)] * share
        if found is not None:
            found[index] = mean


@numba.njit
def _slopes(
    axes: Any, slots: np.ndarray, ends: np.ndarray, onward: np.ndarray, weights: Any, sums: np.ndarray, slopes: Any
) -> None:
    for along in range(len(axes)):
        for index in range(uint64(len(slots))):
            rise = 0.0
            for corner in range(1 << len(axes)):
                slot, share = slots[index], 1.0 if weights is None else weights[index]
                for axis in range(len(axes)):
                    upper = onward[axis, int(axis == along), index]
                    slot += ends[axis, (corner >> axis) & 1, index]
                    share *= upper if (corner >> axis) & 1 else (axis != along) - upper
                rise += sums[uint64(slot)] * share
            slopes[along, index] = rise


@numba.njit
def _add_axis(codes: np.ndarray, rule: np.ndarray, slots: np.ndarray) -> None:
    bins, stride, start, outside, slope, intercept, point = rule
    for index in range(len(slots)):
        place = int32(int32(int32(codes[index] * slope + intercept) >> (point & 31)) - 1)
        nearest = min(max(place, int32(0)), int32(bins - 1))
        slots[index] += nearest * stride + start + (0 if nearest == place else outside)


@numba.njit(error_model="numpy")
def _between(values: np.ndarray, knots: np.ndarray, rule: np.ndarray, ends: np.ndarray, onward: np.ndarray) -> None:
    """Fill in the slots of the centres below and above each value, and its share in the second with its slope."""
    bins, stride, start, circular = rule
    _locate(values, knots[1:], ends[0])
    for index in range(len(values)):
        lower = min(ends[0, index], max(bins - 2 + circular, 0))
        below, above = knots[uint64(lower)], knots[uint64(lower + 1)]
        value = values[index]
        onward[0, index] = 0 if value <= below else 1 if value >= above else (value - below) / (above - below)
        onward[1, index] = 1 / (above - below) if below <= value <= above and below < above else 0
        ends[0, index], ends[1, index] = start + lower * stride, start + (lower + 1 if lower + 1 < bins else 0) * stride
