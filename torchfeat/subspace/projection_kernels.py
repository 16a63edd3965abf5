"""The CPU kernel behind `projection._centered_product`. It centres a tile of rows while that is in cache."""

from typing import Any

from numpy import float32, uint64
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat._runtime.kernels import portion, threaded
from torchfeat.distances.product_kernels import TILE_COLUMNS, TILE_ROWS, aligned_zeros, multiply_floats, prefetch


def centered_product(rows: Tensor, axes: Tensor, mean: Tensor) -> Tensor:
    """Do what `projection._centered_product` does."""
    result = empty((len(rows), len(axes)), rows)
    _projection(rows, axes, mean, result)
    return result


@threaded()
def _projection(thread: int, threads: int, rows: Any, axes: Any, mean: Any, result: Any) -> None:
    (count, features), (start, end) = axes.shape, portion(len(rows), thread, threads)
    width = -(-count // TILE_COLUMNS) * TILE_COLUMNS
    panels = aligned_zeros(width // TILE_COLUMNS * (features + 1), TILE_COLUMNS).view(float32)
    for axis in range(count):
        top, column = uint64(axis // TILE_COLUMNS * (features + 1)), uint64(axis % TILE_COLUMNS)
        for feature in range(uint64(features)):
            panels[top + feature, column] = axes[axis, feature]
    centered, tile = aligned_zeros(TILE_ROWS, features).view(float32), aligned_zeros(TILE_ROWS, width).view(float32)
    for first in range(start, end, TILE_ROWS):
        height = uint64(min(TILE_ROWS, end - first))
        for row in range(height):
            for feature in range(uint64(features)):
                centered[row, feature] = rows[uint64(first) + row, feature] - mean[feature]
        for left in range(0, width, TILE_COLUMNS):
            prefetch(rows, first + TILE_ROWS, TILE_ROWS, left, width)
            multiply_floats(centered, 0, panels, left, tile)
        for row in range(height):
            for axis in range(uint64(count)):
                result[uint64(first) + row, axis] = tile[row, axis]
