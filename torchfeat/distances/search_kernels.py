"""The CPU kernels behind `search`: exact nearest neighbours from a cheap product.

Queries x and references c are centred and rounded to 8 bits, as x' and c'. By the Cauchy-Schwarz inequality,

    |x - c|^2 >= |x|^2 + |c|^2 - 2 (x'.c' + |x - x'| |c| + |x'| |c - c'|).

References are visited in the order of this lower bound, and get their true distance, until the bound passes that of
the k-th nearest. So the result is that of comparing all by their differences, and ties go to the lowest index. Where
the processor has no 8-bit product, or the data leaves too many references within the bound, the product is float32.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, int32, uint32, uint64
from torch import Tensor

from torchfeat._runtime.kernels import portion, threaded
from torchfeat.distances.product_kernels import (
    HAS_BYTE_PRODUCTS,
    INLINED,
    TILE_COLUMNS,
    TILE_ROWS,
    aligned_zeros,
    multiply_bytes,
    multiply_floats,
    prefetch,
)

_BLOCK = 1024
"""The most references at a time. A key is a lower bound with the reference's number in its last ten bits."""

_BLOCK_ELEMENTS = 1 << 18

_TILES, _KEYS_PER_STEP = 2, 64
"""The tiles of queries that are refined together, and the keys that one step of a vectorised loop takes."""

_MAX_BYTE_FEATURES = 1 << 15
"""Longer sums of products of bytes could overflow."""

_MIN_SCREENED_ROWS, _MIN_SCREENED_ELEMENTS = 4, 128
"""With fewer queries, or so few references, all are simply compared."""

_SQUARE, _SCALE, _LENGTH, _ERROR = range(4)
"""The rows of a table of encoded vectors: a little less than |v|^2, the unit of the bytes, |v| and |v - v'|."""

_FAST: Any = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_INLINED: Any = _FAST | INLINED


def euclidean(queries: Tensor, references: Tensor, *, k: int) -> Tensor:
    """Do what `search._euclidean` does."""
    found = queries.new_empty(len(queries), k, dtype=torch.int64)
    _nearest_neighbors(queries, references, found)
    return found


def to_chosen(queries: Tensor, references: Tensor, indices: Tensor) -> Tensor:
    """Do what `search._to_chosen` does."""
    distances = queries.new_empty(indices.shape)
    _chosen_distances(queries, references, indices, distances)
    return distances


@threaded(**_FAST)
def _chosen_distances(thread: int, threads: int, queries: Any, references: Any, indices: Any, distances: Any) -> None:
    start, end = portion(len(queries), thread, threads)
    for row in range(start, end):
        for rank in range(indices.shape[1]):
            distances[row, rank] = _squared_distance(queries, row, references, indices[row, rank])


@numba.njit(**_INLINED)
def _squared_distance(queries: np.ndarray, row: Any, references: np.ndarray, index: Any) -> Any:
    total = queries.dtype.type(0)
    for feature in range(uint64(queries.shape[1])):
        difference = queries[uint64(row), feature] - references[uint64(index), feature]
        total += difference * difference
    return total


@threaded(**_FAST)
def _nearest_neighbors(thread: int, threads: int, queries: np.ndarray, references: Any, found: np.ndarray) -> None:
    """Fill `found` `(N, k)`. Until the end it holds a distance's bits above each index, so that both sort as one."""
    start, end = portion(len(queries), thread, threads)
    queries, nearest, features = queries[start:end], found[start:end].view(uint64), queries.shape[1]
    nearest.ravel()[:] = 2**64 - 1
    length = min(max(_BLOCK_ELEMENTS // features // _KEYS_PER_STEP, 2) * _KEYS_PER_STEP, _BLOCK)
    is_screened = len(queries) >= _MIN_SCREENED_ROWS and len(references) * (features + 4) > _MIN_SCREENED_ELEMENTS
    for first in range(0, len(references), length):
        block, done = references[first : first + length], np.int64(0)
        is_bytes = HAS_BYTE_PRODUCTS and features <= _MAX_BYTE_FEATURES
        while is_screened and done < len(queries):
            done, is_bytes = done + _screen(queries[done:], block, first, nearest[done:], is_bytes), False
        for row in range(uint64(0 if is_screened else len(queries))):
            for index in range(uint64(len(block))):
                _offer(queries, row, block, index, first, nearest)
    flat = nearest.ravel()
    for place in range(len(flat)):
        flat[place] = min(flat[place] & uint64(2**32 - 1), uint64(len(references) - 1))


@numba.njit(**_INLINED)
def _screen(queries: np.ndarray, block: np.ndarray, first: int, nearest: np.ndarray, is_bytes: bool) -> int:
    """Offer each query the references that may be among its nearest, by a product of bytes or of floats.

    Returns:
        The number of queries done. That is not all if bytes turn out too coarse for the data.
    """
    group, features, k = _TILES * TILE_ROWS, block.shape[1], nearest.shape[1]
    steps, width = -(-features // 4) if is_bytes else features, -(-len(block) // _KEYS_PER_STEP) * _KEYS_PER_STEP
    origin, codes, rows = _mean(block), aligned_zeros(group, steps), aligned_zeros(4, group).view(float32)
    panels, words = _pack(block, origin, codes, width, is_bytes)
    keys, octets, offered = aligned_zeros(group, width).view(uint32), codes.view(np.int8), 0
    upcoming, waiting = np.empty(group, uint32), np.empty(group + 1, uint64)
    for start in range(0, len(queries), group):
        count = min(group, len(queries) - start)
        for row in range(uint64(count)):
            _encode(queries, uint64(start) + row, origin, codes, octets, row, rows, row, is_bytes, int32(128))
        for column in range(0, len(block), TILE_COLUMNS):
            prefetch(queries, start + group, group, column, len(block))
            for tile in range(0, count, TILE_ROWS):
                if is_bytes:
                    multiply_bytes(codes, tile, panels, column, keys)
                else:
                    multiply_floats(codes, tile, panels, column, keys)
        left = uint64(0)
        for row in range(uint64(count)):
            upcoming[row], waiting[left] = _lower_bounds(keys, rows, row, words, len(block), is_bytes), row
            left += uint64(_may_be_nearer(upcoming[row], nearest[uint64(start) + row, k - 1], len(block)))
        # The queries take turns, without a branch, so that the processor overlaps their chains of dependent steps.
        while left:
            turns, left = left, uint64(0)
            for turn in range(turns):
                row = waiting[turn]
                key = upcoming[row]
                _offer(queries, uint64(start) + row, block, uint64(key & (_BLOCK - 1)), first, nearest)
                upcoming[row], waiting[left] = _next_key(keys, row, key), row
                worst = nearest[uint64(start) + row, k - 1]
                left += uint64((upcoming[row] > key) & _may_be_nearer(upcoming[row], worst, len(block)))
            offered += int(turns)
        if is_bytes and offered > (start + 2 * group) * (2 * k + 2 + len(block) // 24):
            return start + count
    return len(queries)


@numba.njit(**_INLINED)
def _may_be_nearer(key: Any, worst: Any, count: int) -> bool:
    """Tell whether a key names one of the `count` references, with a bound that does not exceed `worst`."""
    return ((key & (_BLOCK - 1)) < count) & (uint64(key & (2**32 - _BLOCK)) <= worst >> uint64(32))


@numba.njit(**_INLINED)
def _mean(block: np.ndarray) -> np.ndarray:
    total = np.zeros(block.shape[1], float32)
    for index in range(len(block)):
        for feature in range(uint64(len(total))):
            total[feature] += block[index, feature] * float32(1 / len(block))
    return total


@numba.njit(**_INLINED)
def _pack(block: np.ndarray, origin: np.ndarray, codes: np.ndarray, width: int, is_bytes: bool) -> Any:
    """Return the references as panels for the product, and their table."""
    steps, octets = codes.shape[1], codes.view(np.int8)
    panels, words = (
        aligned_zeros(width // TILE_COLUMNS * (steps + 1), TILE_COLUMNS),
        aligned_zeros(4, width).view(float32),
    )
    for index in range(len(block)):
        _encode(block, uint64(index), origin, codes, octets, uint64(0), words, uint64(index), is_bytes, int32(0))
        top, column, total = uint64(index // TILE_COLUMNS * (steps + 1)), uint64(index % TILE_COLUMNS), int32(0)
        for step in range(uint64(steps)):
            panels[top + step, column] = codes[0, step]
        for feature in range(uint64(block.shape[1] if is_bytes else 0)):
            total = int32(total + octets[0, feature])
        panels[top + uint64(steps), column] = -128 * total  # This undoes the shift that makes the queries unsigned.
    return panels, words


@numba.njit(**_INLINED)
def _encode(
    vectors: Any,
    index: Any,
    origin: Any,
    codes: Any,
    octets: Any,
    row: Any,
    table: Any,
    place: Any,
    is_bytes: bool,
    shift: int,
) -> None:
    """Write a centred vector as floats into `codes`, or as bytes plus `shift` into their view `octets`."""
    features = uint64(vectors.shape[1])
    square, error, largest, scale = float32(0), float32(0), int32(0), float32(1)
    for feature in range(features):
        value = vectors[index, feature] - origin[feature]
        square += value * value
        largest = max(largest, int32(float32(abs(value)).view(int32)))  # Floats of one sign are ordered as their bits.
        if not is_bytes:
            codes[row, feature] = float32(value).view(int32)
    if is_bytes:
        scale = max(int32(largest).view(float32), float32(1e-30)) * float32(1 / 127)
        inverse = float32(1) / scale
        for feature in range(features):
            value = vectors[index, feature] - origin[feature]
            level = np.rint(value * inverse)
            octets[row, feature] = int32(level) + shift
            error += (value - level * scale) * (value - level * scale)
    # This slack covers the rounding of the centring, of the float32 sums and of the true distances.
    table[_SQUARE, place] = square * float32(1 - (vectors.shape[1] + 16) * 2.0**-22)
    table[_SCALE, place], table[_LENGTH, place], table[_ERROR, place] = scale, np.sqrt(square), np.sqrt(error)


@numba.njit(**_INLINED)
def _lower_bounds(keys: np.ndarray, rows: np.ndarray, row: Any, words: np.ndarray, count: int, is_bytes: bool) -> Any:
    """Turn a query's products with `count` references into keys, and return the least. The padding sorts last."""
    square, scale, error = rows[_SQUARE, row], float32(2) * rows[_SCALE, row], float32(2) * rows[_ERROR, row]
    length, least = float32(2) * rows[_LENGTH, row] + error, uint32(2**32 - 1)
    for index in range(uint64(keys.shape[1])):
        bits = int32(keys[row, index])
        product = (float32(bits) if is_bytes else int32(bits).view(float32)) * words[_SCALE, index]
        bound = square + words[_SQUARE, index] - scale * product
        bound = bound - error * words[_LENGTH, index] - length * words[_ERROR, index]
        bound = bound if bound > 0 else float32(0)
        key = uint32(float32(bound).view(uint32) & uint32(2**32 - _BLOCK) | uint32(index))
        keys[row, index] = key = key if int32(index) < int32(count) else uint32(2**32 - 1)
        least = min(least, key)
    return least


@numba.njit(**_INLINED)
def _next_key(keys: np.ndarray, row: Any, key: Any) -> Any:
    """Return a query's least key above `key`. Those up to it wrap around to the top, so there is no branch."""
    after, least = uint32(key + 1), uint32(2**32 - 1)
    for index in range(uint64(keys.shape[1])):
        least = min(least, uint32(keys[row, index] - after))
    return uint32(least + after)


@numba.njit(**_INLINED)
def _offer(queries: np.ndarray, row: Any, block: np.ndarray, index: Any, first: int, nearest: np.ndarray) -> None:
    """Compute a true distance, and insert it among a query's nearest so far."""
    bits = uint64(float32(_squared_distance(queries, row, block, index)).view(uint32))
    entry = bits << uint64(32) | uint64(first) + index
    for rank in range(uint64(nearest.shape[1])):
        nearest[row, rank], entry = min(nearest[row, rank], entry), max(nearest[row, rank], entry)
