"""Filtering along one axis, by slices."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import backward_by, materialize
from torchfeat.filters.borders import extend

Taps = tuple[float, ...]


def gaussian_taps(sigma: float, order: int = 0, reach: float = 3) -> Taps:
    """Return the taps that correlate with a Gaussian of sum 1, or its first or second derivative, out to `reach` sigma.

    Derivatives are in units of sigma, and sum to 0, so that they ignore a change of brightness.
    """
    radius = math.ceil(reach * sigma)
    places = [offset / sigma for offset in range(-radius, radius + 1)]
    bell = [math.exp(-x * x / 2) for x in places]
    total = sum(bell)
    variance = sum(x * x * height for x, height in zip(places, bell, strict=True)) / total
    return tuple((1, x, x * x - variance)[order] * height / total for x, height in zip(places, bell, strict=True))


def smooth(images: Tensor, taps: Sequence[float], dim: int, border: str) -> Tensor:
    """Correlate along `dim`, which is -1 or -2. The tap `len(taps) // 2` lies on the pixel itself."""
    return _slide(extend(images, dim, len(taps) // 2, (len(taps) - 1) // 2, border), tuple(taps), dim)


def blur(images: Tensor, taps: Sequence[float], border: str) -> Tensor:
    """Apply `smooth` down and across."""
    return smooth(materialize(smooth(images, taps, -2, border)), taps, -1, border)


def _slide_adjoint(gradient: Tensor, padded: Tensor, taps: Taps, dim: int) -> Tensor:
    widened = materialize(F.pad(gradient, [0, 0] * (-1 - dim) + [len(taps) - 1] * 2))
    return materialize(_slide(widened, taps[::-1], dim))


@backward_by(_slide_adjoint)
def _slide(padded: Tensor, taps: Taps, dim: int) -> Tensor:
    """Pixels under opposite taps are subtracted first, so that an odd filter gives exactly 0 where an image is flat."""
    shifted = [padded.narrow(dim, offset, padded.shape[dim] - len(taps) + 1) for offset in range(len(taps))]
    is_odd = len(taps) > 1 and all([tap == -taps[-1 - index] for index, tap in enumerate(taps)])  # noqa: C419
    total = (shifted[0] - shifted[-1] if is_odd else shifted[0]) * taps[0]
    for offset in range(1, len(taps) // 2 if is_odd else len(taps)):
        total = total.add(shifted[offset] - shifted[-1 - offset] if is_odd else shifted[offset], alpha=taps[offset])
    return total
