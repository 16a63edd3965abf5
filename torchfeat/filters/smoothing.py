"""Small smoothing filters, by slices."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.fusion import materialize


def gaussian_taps(sigma: float) -> tuple[float, ...]:
    """Return a Gaussian out to three sigma, with sum 1."""
    radius = math.ceil(3 * sigma)
    taps = [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]
    return tuple(tap / sum(taps) for tap in taps)


def smooth(images: Tensor, taps: Sequence[float], dim: int, border: str) -> Tensor:
    """Correlate `(B, C, H, W)` along `dim` with an odd number of taps. `border` is a mode of `F.pad`."""
    size, radius = images.shape[dim], len(taps) // 2
    padded = materialize(F.pad(images, (radius, radius, 0, 0) if dim == 3 else (0, 0, radius, radius), border))
    total = padded.narrow(dim, 0, size) * taps[0]
    for offset in range(1, len(taps)):
        total = total.add(padded.narrow(dim, offset, size), alpha=taps[offset])
    return total
