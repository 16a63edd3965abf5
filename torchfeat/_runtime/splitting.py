"""The two splitters: over the batch, and over space. Pieces fit a CPU's cache, or are large enough to fill a GPU.

A tracer sees no splitting, so that the sizes in its graph stay dynamic.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from torchfeat._runtime.memory import empty
from torchfeat._runtime.policy import paced
from torchfeat._runtime.tracing import is_plain, is_traced

_FLOATS_PER_CORE = 1 << 20
_FLOATS_PER_GPU = 1 << 28

_ROWS_PER_SHARED_ROW = 8
"""A band is at least this many times as high as the rows that it shares with its neighbours."""


def chunk_length(floats_each: int, device: torch.device) -> int:
    """Return how many samples to take at once, when the work on one touches `floats_each` numbers."""
    if device.type != "cpu":
        return max(1, _FLOATS_PER_GPU // max(1, floats_each))
    # Where each thread gets whole samples, their data stays in that thread's cache.
    threads, share = torch.get_num_threads(), _FLOATS_PER_CORE / max(1, floats_each)
    return threads * round(share) if share >= 1 else max(1, int(threads * share))


def chunks(*tensors: Any, floats_each: int, dim: int = 0, min_length: int = 1) -> Iterable[tuple[Any, ...]]:
    """Return matching pieces of `tensors` along `dim`, where the work on one position touches `floats_each` numbers.

    Any but the first may be None, which is then None in each piece.
    """
    if is_traced():
        return [tensors]
    count, length = tensors[0].shape[dim], max(min_length, chunk_length(floats_each, tensors[0].device))
    if count <= length:
        return [tensors]
    # One split, since the backward pass of each slice would fill a whole tensor.
    pieces = zip(*(repeat(None) if tensor is None else tensor.split(length, dim) for tensor in tensors), strict=False)
    return paced(pieces, count, lambda piece: piece[0].shape[dim])


def map_chunks(function: Callable[..., Tensor], *tensors: Any, floats_each: int) -> Tensor:
    """Apply `function` to matching pieces of `tensors` along axis 0, and join the results."""
    pieces = chunks(*tensors, floats_each=floats_each)
    if isinstance(pieces, list):
        return function(*tensors)
    pieces = iter(pieces)
    first = function(*(piece := next(pieces)))
    if not is_plain(first):
        return torch.cat([first, *(function(*piece) for piece in pieces)])
    # Each result is copied out and freed before the next is made, which then gets the same memory, in the same caches.
    joined = empty((len(first) * len(tensors[0]) // len(piece[0]), *first.shape[1:]), first)
    places = iter(joined.split(len(first)))
    next(places).copy_(first)
    del first
    for place, piece in zip(places, pieces, strict=True):
        place.copy_(function(*piece))
    return joined


def map_bands(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    *,
    floats_per_pixel: int,
    reach: tuple[int, int] = (0, 0),
    step: int = 1,
    rows: int | None = None,
) -> Tensor:
    """Return `function(images)`, from `(B, C, H, W)` to `(B, ..., H', W')`, by chunks of images or by bands of one.

    Bands are for images far larger than a CPU's cache, and for calls that need no gradient.

    Args:
        function: It must treat all rows alike, but for the borders.
        images: A batch.
        floats_per_pixel: How many numbers the work on one pixel touches.
        reach: Row i of the result depends on the rows from `step * i - reach[0]` to `step * i + reach[1]`.
        step: See `reach`.
        rows: H'. The default counts each row `step * i` of the images.
    """
    height, width = images.shape[2:]
    count = 0
    if is_plain(images) and images.is_cpu and len(images):
        min_height = max(2 * chunk_length(floats_per_pixel * width, images.device), _ROWS_PER_SHARED_ROW * sum(reach))
        rows = rows or -(-height // step)
        count = rows // -(-min_height // step)
    if rows is None or count < 2:
        return map_chunks(function, images, floats_each=floats_per_pixel * height * width)
    bands = [(index, band) for index in range(len(images)) for band in range(count)]
    lead, result = -(-reach[0] // step), None
    for index, band in paced(bands, len(bands), lambda _: 1):
        first, end = rows * band // count, rows * (band + 1) // count
        start = max(first - lead, 0)
        part = function(images[index : index + 1, :, step * start : step * (end - 1) + reach[1] + 1])
        if result is None:
            result = empty((len(images), *part.shape[1:-2], rows, part.shape[-1]), part)
        result[index, ..., first:end, :] = part[0, ..., first - start : end - start, :]
    assert result is not None
    return result
