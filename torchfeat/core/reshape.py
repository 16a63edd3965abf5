"""Stages that change an input's shape."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.checks import check_features, check_images, check_pair
from torchfeat.core.layout import to_float
from torchfeat.core.stage import Stage

MAX_SIDE = 1 << 14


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
        pixels = to_float(images, self.working_type(images))
        return resize(pixels, self.size).to(self.result_type(images))


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Do what `Resize` does, to floating point pixels."""
    return F.interpolate(pixels, size, mode="bilinear", antialias=True)
