"""Stages that change an input's shape."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import constant, is_plain, op
from torchfeat.core.checks import check_features, check_images, check_pair
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast
from torchfeat.core.stage import Stage

MAX_SIDE = 1 << 14

_ROWS_A_PRODUCT = 8


class Flatten(Stage):
    """Turn `(B, D, ...)` into one vector a sample. Integer pixels are scaled to [0, 1].

    Example:
        >>> Flatten()(torch.rand(2, 3, 4, 5)).shape
        torch.Size([2, 60])
    """

    def forward(self, x: Tensor) -> Tensor:
        check_features(self, x)
        return to_float(x, self.working_type(x)).flatten(1).to(self.result_type(x))


class Resize(Stage):
    """Resample images or maps `(B, C, H, W)` bilinearly, with the antialiasing that Pillow applies.

    Args:
        size: The new (height, width), or one number for a square.

    Example:
        >>> Resize((16, 24))(torch.rand(2, 3, 50, 60)).shape
        torch.Size([2, 3, 16, 24])
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        super().__init__()
        self.size = check_pair("size", size, MAX_SIDE)

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)
        return resize(images, self.size, self.working_type(images)).to(self.result_type(images))


def resize(images: Tensor, size: tuple[int, int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Do what `Resize` does, in at least the precision of `dtype`."""
    return _resize(images, size=(size[0], size[1]), dtype=dtype)


def _height_first(images: Tensor, *, size: tuple[int, int], dtype: torch.dtype) -> Tensor | None:
    if images.is_cpu and is_plain(images) and images.shape[2] >= 3 * size[0] and images.numel() >= 1 << 18:
        return _resize(_fewer_rows(images, size[0], dtype), size=size, dtype=dtype)
    return None


@op(eager=_height_first)
def _resize(images: Tensor, *, size: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return F.interpolate(to_float(images, dtype), size, mode="bilinear", antialias=True)


def _fewer_rows(images: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """Shrink the height by products with bands of rows, which is several times faster than torch's pass."""
    channels_last = images.shape[1] > 1 and images.stride(1) == 1
    lines = images.movedim(1, 3).flatten(2) if channels_last else images
    parts = []
    with no_autocast(images.device):
        for start, weights in _row_weights(images.shape[2], count):
            band = to_float(lines.narrow(-2, start, weights.shape[1]), dtype)
            parts.append(weights.to(band).expand(*band.shape[:-2], -1, -1) @ band)
    lines = torch.cat(parts, -2)
    return lines.unflatten(2, (-1, images.shape[1])).movedim(3, 1) if channels_last else lines


@constant
def _row_weights(size: int, count: int) -> list[tuple[int, Tensor]]:
    """Return for each run of new rows the first old row under it, and the tents that weigh those from there on."""
    scale, runs = size / count, []
    for middles in ((torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * scale - 0.5).split(
        _ROWS_A_PRODUCT
    ):
        start, end = max(math.ceil(middles[0] - scale), 0), min(math.ceil(middles[-1] + scale), size)
        tents = (scale - (torch.arange(start, end, device="cpu") - middles[:, None]).abs()).relu()
        runs.append((start, tents / tents.sum(1, keepdim=True)))
    return runs
