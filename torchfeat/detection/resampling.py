"""Views of an image at any scale and position: the levels of a pyramid, and windows for training.

Coordinates are continuous, so pixel i spans i to i + 1. Border pixels continue for ever.
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, constant, materialize, op
from torchfeat.core.layout import to_float

Pair = tuple[float, float]


class Octaves:
    """Images `(B, C, H, W)`, and their halvings as these are needed."""

    def __init__(self, images: Tensor) -> None:
        self._original, self._octaves = images, [to_float(images)]

    def view(self, size: tuple[int, int], origin: Pair, scale: Pair, which: slice = slice(None)) -> Tensor:
        """Return `size` pixels, each `scale` pixels of the images wide, from the corner `origin`. Pairs are (y, x).

        They are interpolated from the smallest halving that is fine enough, which keeps aliasing low.
        """
        if self._original.dtype == torch.uint8 and scale == (1, 1) and origin[0] % 1 == origin[1] % 1 == 0:
            # Bytes stay bytes, so that ties between gradients fall as they do in other libraries.
            pixels = self._original[which]
            for dim, count, start in zip((2, 3), size, origin, strict=True):
                if start or count != pixels.shape[dim]:
                    pixels = pixels.index_select(
                        dim, _neighbors(pixels.shape[dim], count, start, 1, torch.float32, pixels.device)[0]
                    )
            return pixels
        octave = max(0, math.floor(math.log2(min(scale)) + 1e-6))
        while len(self._octaves) <= octave:
            last = self._octaves[-1]
            self._octaves.append(_view(last, ((last.shape[2] + 1) // 2, (last.shape[3] + 1) // 2), (0, 0), (2, 2)))
        shrink = 2.0**-octave
        source = self._octaves[octave][which]
        return _view(source, size, (origin[0] * shrink, origin[1] * shrink), (scale[0] * shrink, scale[1] * shrink))


def _view(images: Tensor, size: tuple[int, int], origin: Pair, scale: Pair) -> Tensor:
    if size == images.shape[2:] and origin == (0, 0) and scale == (1, 1):
        return images
    down = _neighbors(images.shape[2], size[0], origin[0], scale[0], images.dtype, images.device)
    across = _neighbors(images.shape[3], size[1], origin[1], scale[1], images.dtype, images.device)
    return _interpolate(images, *down, *across)


@constant
def _neighbors(
    size: int, count: int, origin: float, scale: float, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pixel before and the pixel after each sample, and the share of the second."""
    middles = torch.arange(count, dtype=torch.float64, device=device) + 0.5
    positions = (origin + scale * middles - 0.5).clamp(0, size - 1)
    before = positions.floor()
    return before.long(), (before.long() + 1).clamp(max=size - 1), (positions - before).to(dtype)


@op(
    "b _ h w, y, y, y, x, x, x -> b _ y x",
    typical={"b": 2, "h": 480, "w": 640, "y": 400, "x": 530},
    cost=2,
    cpu=Kernel("resampling_kernels.interpolate"),
)
def _interpolate(images: Tensor, *tables: Tensor) -> Tensor:
    above, below, down, left, right, across = tables
    upper = images.index_select(2, above)
    rows = materialize(upper.addcmul(images.index_select(2, below) - upper, down[:, None]))
    first, second = (rows.gather(3, columns.expand(*rows.shape[:3], -1)) for columns in (left, right))
    return first.addcmul(second - first, across)
