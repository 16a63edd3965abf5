"""Putting a large result together from parts, each of which is written only once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def in_parts(
    make: Callable[[int, Tensor | None], Tensor], sizes: Sequence[int], dim: int, out: Tensor | None
) -> Tensor:
    """Join `make(index, place)` along `dim`. With `out`, each part fills its place in it, and nothing is copied.

    These nest. A call that needs a gradient passes no `out`.
    """
    if out is None:
        parts = [make(index, None) for index in range(len(sizes))]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    for index, place in enumerate(out.split(list(sizes), dim)):
        make(index, place)
    return out
