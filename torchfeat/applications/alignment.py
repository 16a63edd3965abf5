"""Laying a scene over an image, at the scale and shift where it best matches the pixels around a hole."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.applications.poisson import bounds
from torchfeat.core.reshape import resize
from torchfeat.filters.derivatives import GaussianDerivatives

_SCALES = (0.81, 0.9, 1.0, 1.11, 1.23)
"""Relative to the size at which a scene just covers the image."""

_DIRECTIONS, _TEXTURE_WEIGHT, _OFFSET_WEIGHT = 4, 3.0, 0.15

_FLAT = 0.04
"""A contrast below which pixels count as flat, whatever their noise is like."""

_SHIFT_PENALTY = 2.0
"""By how much the error grows for a shift by the image's whole side. Far shifts would undo the likeness of layouts."""


class Placement(NamedTuple):
    """How a scene lies on an image."""

    error: float
    """0 for a perfect match, and 1 or more for pixels that are unrelated."""
    size: tuple[int, int]
    """To which the scene is resized."""
    corner: tuple[int, int]
    """The row and column of the resized scene that lie on the image's first pixel. They may be negative."""
    frame: Sequence[int]
    """The size of the image."""


def appearance(image: Tensor) -> Tensor:
    """Add to the channels of `(C, H, W)` how strong the edges of each direction are around each pixel."""
    dx, dy = GaussianDerivatives(sigma=0.8)(image[None])[0]
    edges = torch.stack([dx, (dx + dy) / math.sqrt(2), dy, (dx - dy) / math.sqrt(2)]).abs()
    return torch.cat([image, GaussianDerivatives("smoothed", 1.5, color="separate")(edges[None])[0]])


def align(looks: Tensor, context: Tensor, covered: Tensor, scene: Tensor) -> Placement:
    """Search all shifts and a few scales, by the FFT.

    Args:
        looks: The `appearance` of the image.
        context: `(H, W)`, how much each pixel counts.
        covered: `(H, W)`, the pixels on which the scene must lie.
        scene: `(C, h, w)`.
    """
    rows, columns = bounds(covered, 0)
    weights = context[rows, columns].to(looks.dtype) / context.sum()
    window, placements = looks[:, rows, columns], []
    cover = max(side / own for side, own in zip(covered.shape, scene.shape[1:], strict=True))
    scene = appearance(resize(scene[None], _scaled(scene, cover))[0])
    for scale in _SCALES:
        height, width = _scaled(scene, scale)
        if height < weights.shape[0] or width < weights.shape[1]:
            continue
        errors = _errors(window, weights, resize(scene[None], (height, width))[0])
        down, across = (
            (torch.arange(count, device=errors.device) - part.start - (size - side) / 2) / side
            for count, part, size, side in zip(
                errors.shape, (rows, columns), (height, width), covered.shape, strict=True
            )
        )
        errors = errors * (1 + _SHIFT_PENALTY * (down[:, None].square() + across.square()))
        top, left = divmod(int(errors.argmin()), errors.shape[1])
        corner = top - rows.start, left - columns.start
        placements.append(Placement(float(errors[top, left]), (height, width), corner, covered.shape))
    return min(placements)


def placed(scene: Tensor, placement: Placement, size: Sequence[int]) -> Tensor:
    """Return a scene `(C, *size)` as it lies on the image, or on a larger copy of that."""
    zooms = [side / small for side, small in zip(size, placement.frame, strict=True)]
    height, width = (round(side * zoom) for side, zoom in zip(placement.size, zooms, strict=True))
    top, left = (round(offset * zoom) for offset, zoom in zip(placement.corner, zooms, strict=True))
    resized = F.interpolate(scene[None], (height, width), mode="bicubic", antialias=True)[0]
    rows, columns = (torch.arange(side, device=scene.device) for side in size)
    return resized[:, (rows + top).clamp(0, height - 1)][:, :, (columns + left).clamp(0, width - 1)]


def _scaled(scene: Tensor, scale: float) -> tuple[int, int]:
    return math.ceil(scene.shape[1] * scale - 1e-6), math.ceil(scene.shape[2] * scale - 1e-6)


def _errors(window: Tensor, weights: Tensor, scene: Tensor) -> Tensor:
    """Return the error at each shift that keeps the window inside the scene.

    Squared differences are taken relative to what unrelated pixels would give. Plain ones favour whichever scene has
    the least contrast, and fill streets with foliage.
    """
    size = [-(-side // 32) * 32 for side in scene.shape[1:]]
    shifts = [side - part + 1 for side, part in zip(scene.shape[1:], weights.shape, strict=True)]
    spectrum, ones = torch.fft.rfft2(scene, size), torch.fft.rfft2(weights, size).conj()
    products = spectrum * torch.fft.rfft2(window * weights, size).conj()

    def sums(product: Tensor) -> Tensor:
        return torch.fft.irfft2(product, size)[..., : shifts[0], : shifts[1]]

    def squares(part: slice) -> tuple[Tensor, Tensor]:
        """Return the means of a^2 + b^2 and of 2 a b, over the context and these channels."""
        both = sums(torch.fft.rfft2(scene[part].square().mean(0), size) * ones)
        return both + (window[part].square().mean(0) * weights).sum(), 2 * sums(products[part].mean(0))

    colors, textures = slice(-_DIRECTIONS), slice(-_DIRECTIONS, None)
    theirs, ours = sums(spectrum[colors] * ones), (window[colors] * weights).sum((1, 2), keepdim=True)
    both, shared = squares(colors)
    spread, offset = both - (theirs.square() + ours.square()).mean(0), (theirs - ours).square().mean(0)
    # The blend takes away a constant difference of colour, so most of that is forgiven.
    of_colors = (both - shared - (1 - _OFFSET_WEIGHT) * offset) / (spread + _FLAT**2)
    both, shared = squares(textures)
    return (of_colors + _TEXTURE_WEIGHT * (both - shared) / (both + (_FLAT / 8) ** 2)).relu()
