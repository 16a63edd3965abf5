"""Colour conversion."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchfeat._runtime import map_bands
from torchfeat.core.checks import check_float, check_images, check_list, check_pixel_type
from torchfeat.core.layout import to_float, unscaled
from torchfeat.core.stage import Stage

_LUMA = (0.299, 0.587, 0.114)
"""The weights of ITU-R BT.601, which OpenCV and Pillow use too."""

_BLACK = 1e-6
"""A sum of channels below this has no colour. It is a fifteenth of one step of a 16-bit image."""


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
    if images.shape[1] == 1:
        return to_float(images, dtype)

    def luma(part: Tensor) -> Tensor:
        values, unit = unscaled(part, torch.promote_types(part.dtype, dtype) if part.is_floating_point() else dtype)
        (red, green, blue), (r, g, b) = values.split(1, 1), [weight * unit for weight in _LUMA]
        return (red * r).add_(green, alpha=g).add_(blue, alpha=b)

    check_pixel_type(images)
    return map_bands(luma, images, floats_per_pixel=4)


class Grayscale(Stage):
    """Turn RGB into luma `(B, 1, H, W)`, as 0.299 R + 0.587 G + 0.114 B. Grey images pass unchanged.

    Example:
        >>> Grayscale()(torch.tensor([1.0, 0.0, 0.0]).view(1, 3, 1, 1))
        tensor([[[[0.2990]]]])
    """

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)
        return to_gray(images, self.working_type(images)).to(self.result_type(images))


class YC1C2(Stage):
    """Turn RGB into intensity, red against green, and yellow against blue, `(B, 3, H, W)`.

    With gains r, g and b: Y = r R + g G + b B, C1 = 3/2 (g R - r G), and C2 = b (r R + g G) / (r^2 + g^2) - B.

    Args:
        gains: Those of the camera's channels. Grey has no chroma only where they are equal.

    Example:
        >>> YC1C2()(torch.tensor([0.9, 0.3, 0.0]).view(1, 3, 1, 1)).flatten()
        tensor([0.4000, 0.3000, 0.6000])
    """

    def __init__(self, gains: Sequence[float] = (1 / 3, 1 / 3, 1 / 3)) -> None:
        super().__init__()
        self.gains = check_list("gains", gains, check_float)
        if len(self.gains) != 3:
            raise ValueError(f"gains must be three numbers, for red, green and blue, got {gains!r}")

    def forward(self, images: Tensor) -> Tensor:
        return _of_rgb(self, images, self._opponents)

    def _opponents(self, pixels: Tensor) -> Tensor:
        (red, green, blue), (r, g, b) = pixels.unbind(1), self.gains
        yellow = (r * red).add_(green, alpha=g)
        against_green = (1.5 * g * red).sub_(green, alpha=1.5 * r)
        return torch.stack([yellow.add(blue, alpha=b), against_green, (b / (r * r + g * g) * yellow).sub_(blue)], 1)


class Chromaticity(Stage):
    """Turn RGB into the shares of red and green in R + G + B, `(B, 2, H, W)`, which ignore brightness. Black is grey.

    Example:
        >>> Chromaticity()(torch.tensor([0.2, 0.1, 0.1]).view(1, 3, 1, 1)).flatten()
        tensor([0.5000, 0.2500])
    """

    def forward(self, images: Tensor) -> Tensor:
        return _of_rgb(self, images, _shares)


def _shares(pixels: Tensor) -> Tensor:
    pixels = pixels.relu()
    total = pixels.sum(1, keepdim=True)
    is_black = (total < _BLACK).to(total.dtype)
    return (is_black / 3).addcmul(pixels[:, :2], (1 - is_black) / total.clamp(min=_BLACK))


def _of_rgb(stage: Stage, images: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `convert` to floating point RGB. A grey image has three equal channels."""
    check_images(stage, images)
    check_gray_or_rgb(images)

    def of_part(part: Tensor) -> Tensor:
        return convert(to_float(part, stage.working_type(part)).expand(-1, 3, -1, -1)).to(stage.result_type(part))

    return map_bands(of_part, images, floats_per_pixel=12)
