"""Colour conversion."""

import torch
from torch import Tensor

from torchfeat.core.layout import to_float

_LUMA = (0.299, 0.587, 0.114)
"""The weights of ITU-R BT.601, which OpenCV and Pillow use too."""


def check_gray_or_rgb(images: Tensor) -> None:
    """Require one channel or three."""
    if images.shape[1] not in (1, 3):
        raise ValueError(
            f"expected grey or RGB images (B, 1 or 3, H, W), got shape {tuple(images.shape)}; "
            "drop an alpha channel, or move the channels to axis 1"
        )


def to_gray(images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Turn grey or RGB images `(B, C, H, W)` into floating point luma `(B, 1, H, W)`."""
    check_gray_or_rgb(images)
    pixels = to_float(images, dtype)
    if pixels.shape[1] == 1:
        return pixels
    red, green, blue = pixels.split(1, 1)
    return (red * _LUMA[0]).add(green, alpha=_LUMA[1]).add(blue, alpha=_LUMA[2])
