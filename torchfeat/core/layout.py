"""Moving between the public layout, with features on axis 1, and rows of features for matrix products."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat._runtime import empty, is_plain, map_chunks
from torchfeat.core.checks import check_pixel_type


def to_float(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return `x` in floating point of at least the precision of `dtype`, with unsigned pixels scaled to [0, 1]."""
    if x.is_floating_point():
        return x.to(torch.promote_types(x.dtype, dtype))
    check_pixel_type(x)
    values = empty(x.shape, x, dtype).copy_(x) if is_plain(x) and x.is_contiguous() else x.to(dtype)
    return values.div_(torch.iinfo(x.dtype).max)


def unscaled(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, float]:
    """Return `x` as `dtype`, and the factor that `to_float` would apply. Differences of pixels stay exact this way.

    Operations take their pixels from here, since compiled code loads bytes eight times slower than this converts.
    """
    return x.to(dtype, memory_format=torch.contiguous_format), 1.0 if x.is_floating_point() else 1 / torch.iinfo(
        x.dtype
    ).max


def to_rows(x: Tensor) -> Tensor:
    """Turn `(B, D, *positions)` into `(B * positions, D)`. Channels-last input is not copied."""
    return x.movedim(1, -1).flatten(0, -2)


def from_rows(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `to_rows(like)` for rows of any length."""
    return rows.reshape(like.shape[0], *like.shape[2:], rows.shape[1]).movedim(-1, 1)


def map_features(function: Callable[[Tensor], Tensor], x: Tensor, *, floats_a_feature: int) -> Tensor:
    """Apply a function of axis 1 to `(B, D, ...)` in chunks. Channels-last input stays so."""
    if x.stride(1) == 1:
        return from_rows(map_chunks(function, to_rows(x), floats_each=floats_a_feature * x.shape[1]), x)
    return map_chunks(function, x, floats_each=floats_a_feature * x.shape[1:].numel())
