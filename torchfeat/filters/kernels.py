"""The kernels of the classical filter banks, as float64 `(K, h, w)`.

The first three banks have the sizes, order and signs of those that Oxford's Visual Geometry Group publishes for
convolution: 49 x 49, with mean 0 and absolute sum 1. Correlating with the kernels here gives the same responses.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat.core.checks import check_float, check_int, check_list

_RADIUS, _ORIENTATIONS = 24, 6


def leung_malik() -> Tensor:
    """Return 18 edges and 18 bars, then at each of four scales a Gaussian and two Laplacians (Leung and Malik 2001)."""
    scales = [2 ** (power / 2) for power in (1, 2, 3, 4)]
    blobs = [kernel for sigma in scales for kernel in (_gaussian(sigma), _laplacian(sigma), _laplacian(3 * sigma))]
    return _balanced([*_edges_and_bars(scales[:3]), *blobs])


def root_filter_set() -> Tensor:
    """Return 18 edges, 18 bars, a Gaussian and a Laplacian (Varma and Zisserman 2005)."""
    return _balanced([*_edges_and_bars([1, 2, 4]), _gaussian(10), _laplacian(10)])


def schmid() -> Tensor:
    """Return 13 isotropic waves under Gaussians (Schmid 2001)."""
    radius = torch.hypot(*_axes(0))
    cycles = [(sigma, tau) for sigma, most in ((2, 1), (4, 2), (6, 3), (8, 3), (10, 4)) for tau in range(1, most + 1)]
    return _balanced([(radius * math.pi * tau / sigma).cos() * _gaussian(sigma) for sigma, tau in cycles])


def gabor_kernels(wavelengths: float | Sequence[float] = (4, 6, 9, 13.5), orientations: int = 6) -> Tensor:
    """Return an even and an odd Gabor kernel for each wavelength and orientation, for `FilterBank(response="energy")`.

    Each is one octave wide and has no response to a constant. Its wave runs along k / `orientations` half turns,
    clockwise from +x, and a grating of amplitude 1 that matches it has an energy of 1/2.

    Example:
        >>> torchfeat.functional.gabor_kernels([4, 8], orientations=4).shape
        torch.Size([16, 29, 29])
    """
    lengths = check_list("wavelengths", wavelengths, check_float, low=2, high=128)
    width = 3 * math.sqrt(math.log(2) / 2) / math.pi
    radius, kernels = math.ceil(3 * width * max(lengths)), []
    for wavelength in lengths:
        bell = _gaussian(width * wavelength, radius)
        bell = bell / bell.sum()
        for index in range(check_int("orientations", orientations, high=64)):
            phase = _axes(math.pi * index / orientations, radius)[0] * math.tau / wavelength
            kernels += [bell * (phase.cos() - (bell * phase.cos()).sum()), bell * phase.sin()]
    return torch.stack(kernels)


def _axes(angle: float, radius: int = _RADIUS) -> tuple[Tensor, Tensor]:
    """Return each pixel's coordinates along and across a direction, which turns clockwise from +x."""
    x = torch.arange(-radius, radius + 1, dtype=torch.float64)
    y, cos, sin = x[:, None], math.cos(angle), math.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def _gaussian(sigma: float, radius: int = _RADIUS) -> Tensor:
    return (torch.hypot(*_axes(0, radius)).square() / (-2 * sigma**2)).exp()


def _laplacian(sigma: float) -> Tensor:
    return (torch.hypot(*_axes(0)).square() - 2 * sigma**2) * _gaussian(sigma)


def _edges_and_bars(scales: Sequence[float]) -> list[Tensor]:
    """Return first and then second derivatives across Gaussians three times as long as wide, by scale and angle."""
    edges, bars = [], []
    for sigma in scales:
        for index in range(_ORIENTATIONS):
            along, across = (each / sigma for each in _axes(math.pi * index / _ORIENTATIONS))
            bell = (((along / 3) ** 2 + across**2) / -2).exp()
            edges.append(-across * bell)
            bars.append((across**2 - 1) * bell)
    return edges + bars


def _balanced(kernels: list[Tensor]) -> Tensor:
    bank = torch.stack(kernels)
    bank = bank - bank.mean((1, 2), keepdim=True)
    return bank / bank.abs().sum((1, 2), keepdim=True)
