"""Turning tensors into shades from 0 to 1 that can be seen."""

import math
from collections.abc import Sequence

from torch import Tensor

from torchfeat.core.layout import to_float
from torchfeat.subspace.projection import Subspace


def visible(image: Tensor) -> Tensor:
    """Return an image's pixels in [0, 1] on the CPU. One that is dim, or brighter than 1, is scaled."""
    pixels = to_float(image.detach()).cpu().relu()
    brightest = pixels.max()
    return pixels / brightest if 0 < brightest < 0.25 or brightest > 1 else pixels


def signed(images: Tensor) -> Tensor:
    """Scale each of `(N, C, H, W)` to its own largest size. If any value is negative, 0 becomes mid-grey."""
    scaled = images / images.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    return (scaled + 1) / 2 if scaled.min() < 0 else scaled


def components(subspace: Subspace, shape: Sequence[int], count: int) -> dict[str, Tensor]:
    """Return any mean and the first components of a subspace of flattened images, each under its title."""
    images = {str(number): each for number, each in enumerate(signed(as_images(subspace.components[:count], shape)), 1)}
    if isinstance(mean := getattr(subspace, "mean", None), Tensor):
        images = {"Mean": stretched(as_images(mean[None], shape))[0], **images}
    return images


def as_images(vectors: Tensor, shape: Sequence[int]) -> Tensor:
    """Turn `(N, D)` into images `(N, C, H, W)` on the CPU, given their shape (H, W) or (C, H, W)."""
    sides = (1, *shape) if len(shape) == 2 else tuple(shape)
    if len(sides) != 3 or math.prod(sides) != vectors.shape[1]:
        raise ValueError(f"the shape must be (H, W) or (C, H, W) with {vectors.shape[1]} values, got {tuple(shape)}")
    return vectors.detach().cpu().float().unflatten(1, sides)


def stretched(images: Tensor) -> Tensor:
    """Stretch images to [0, 1] together, if the last of them has been centred. Otherwise only cut off overshoots."""
    low, high = images[-1].aminmax()
    return ((images - low) / (high - low).clamp(min=1e-30) if low < 0 else images).clamp(0, max(1.0, high.item()))
