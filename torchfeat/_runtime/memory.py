"""Memory that is quick to fill. On a CPU, faulting in fresh pages often costs more than the arithmetic."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_FRESH_BYTES = 32 << 20
"""From this size on, the C library gets new pages from the system for every allocation."""

# glibc keeps freed memory in proportion to the largest block that it has seen freed. Without this one, each chunk's
# temporaries would go back to the system and be faulted in again, which halves the speed of HOG.
torch.empty(_FRESH_BYTES - (1 << 20), dtype=torch.uint8, device="cpu")


def empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return `like.new_empty(shape, dtype=dtype)`, in huge pages if it is large."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if size < _FRESH_BYTES or not like.is_cpu:
        return like.new_empty(shape, dtype=dtype)
    # NumPy asks Linux for huge pages and torch does not, which makes the first write six times faster.
    memory = np.empty(size + 64, np.uint8)
    return torch.from_numpy(memory[-memory.ctypes.data % 64 :][:size]).view(dtype).view(tuple(shape))
