"""Cutting work into pieces that suit the device: cache-sized on a CPU, large on a GPU."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from torchfeat.core.fusion import expecting, is_transformed

_FLOATS_A_CORE = 1 << 20
_FLOATS_A_GPU = 1 << 28

_FRESH_BYTES = 32 << 20
"""From this size on, the C library gets new pages from the system for every allocation."""

# glibc keeps freed memory in proportion to the largest block that it has seen freed. Without this one, each chunk's
# temporaries would go back to the system and be faulted in again, which halves the speed of HOG.
torch.empty(_FRESH_BYTES - (1 << 20), dtype=torch.uint8, device="cpu")


def chunk_length(floats_each: int, device: torch.device) -> int:
    """Return how many samples to take at once, when the work on one touches `floats_each` numbers."""
    if device.type != "cpu":
        return max(1, _FLOATS_A_GPU // max(1, floats_each))
    # Where each thread gets whole samples, their data stays in that thread's cache.
    threads, share = torch.get_num_threads(), _FLOATS_A_CORE / max(1, floats_each)
    return threads * round(share) if share >= 1 else max(1, int(threads * share))


def map_chunks(function: Callable[..., Tensor], *tensors: Tensor, floats_each: int) -> Tensor:
    """Apply `function` to matching pieces of `tensors` along axis 0, and join the results.

    Under an outer compiler the tensors go through whole, so that the batch size stays dynamic.
    """
    if torch.compiler.is_compiling():
        return function(*tensors)
    count, length = len(tensors[0]), chunk_length(floats_each, tensors[0].device)
    if count <= length:
        return function(*tensors)
    with expecting(count / length):
        results = map(function, *(tensor.split(length) for tensor in tensors))
        first = next(results)
        if first.requires_grad or is_transformed(first):
            return torch.cat([first, *results])
        # Copying each piece out as it comes lets the next one reuse its memory, which is in cache.
        joined = empty((len(first) * count // length, *first.shape[1:]), first)
        places = iter(joined.split(len(first)))
        next(places).copy_(first)
        for place, result in zip(places, results, strict=True):
            place.copy_(result)
        return joined


def in_parts(
    make: Callable[[int, Tensor | None], Tensor], sizes: Sequence[int], dim: int, out: Tensor | None
) -> Tensor:
    """Join `make(index, place)` along `dim`. With `out`, each part fills its place in it, and nothing is copied.

    These nest, so that a large result is written only once. A call that needs a gradient passes no `out`.
    """
    if out is None:
        parts = [make(index, None) for index in range(len(sizes))]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    for index, place in enumerate(out.split(list(sizes), dim)):
        make(index, place)
    return out


def empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return `like.new_empty(shape, dtype=dtype)`, in memory that is quick to fill."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if size < _FRESH_BYTES or not like.is_cpu:
        return like.new_empty(shape, dtype=dtype)
    # NumPy asks Linux for huge pages and torch does not, which makes the first write six times faster.
    memory = np.empty(size + 64, np.uint8)
    return torch.from_numpy(memory[-memory.ctypes.data % 64 :][:size]).view(dtype).view(shape)
