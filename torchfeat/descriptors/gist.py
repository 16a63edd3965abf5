"""The GIST of a scene (Oliva and Torralba 2001): the mean energy of oriented bands of frequencies, in a grid of cells.

The image is resized, and its contrast is evened out locally. A band at the frequency f0 = 0.3 / 1.85^scale cycles a
pixel passes exp(-3.5 (f / f0 - 1)^2 - pi n^2 / 32 (angle - angle0)^2), with n orientations that turn anticlockwise on
the screen from +x. The output runs through scales from fine to coarse, orientations, and cells row by row.

An energy varies slowly, so a cell's mean is taken over every n-th pixel. That is within 1% of the greatest mean of all.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import constant, map_chunks, op
from torchfeat.core.checks import check_choice, check_images, check_int, check_pair
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast, safe_sqrt
from torchfeat.core.reshape import resize
from torchfeat.core.stage import Stage
from torchfeat.filters.borders import framed
from torchfeat.filters.color import to_gray
from torchfeat.filters.fourier import filtered

_CUT_OFF = 4
"""Shading of fewer cycles an image than this is removed, and contrast is measured over as large a region."""


class GIST(Stage):
    """Describe whole scenes: `(B, C, H, W)` to `(B, scales * orientations * cells)`, whatever H and W.

    Args:
        size: The side of the square to which images are resized.
        scales: The number of bands of frequencies.
        orientations: The number of directions in each.
        grid: Cells a side, or (rows, columns).
        color: Convert to `"gray"`, or describe `"separate"` channels, each in turn.

    Example:
        >>> GIST()(torch.rand(2, 3, 200, 300)).shape
        torch.Size([2, 512])
    """

    def __init__(
        self,
        size: int = 256,
        scales: int = 4,
        orientations: int = 8,
        grid: int | Sequence[int] = 4,
        *,
        color: str = "gray",
    ) -> None:
        super().__init__()
        self.size = check_int("size", size, 16, 1024)
        self.scales = check_int("scales", scales, high=1 + int(math.log(0.3 * size, 1.85)))
        self.orientations = check_int("orientations", orientations, 2, 32)
        self.grid = check_pair("grid", grid, size // 4)
        self.color = check_choice("color", color, ("gray", "separate"))
        side, cell = self.size + self.size // 8 * 2, self.size / max(self.grid)
        longest = [max(1, min(0.62 / _frequency(scale), cell / 12)) for scale in range(self.scales)]
        self._steps = [max(step for step in (1, 2, 4) if step <= most and side % step == 0) for most in longest]

    @property
    def out_channels(self) -> int:
        """The length of the vector, for each channel that is kept separate."""
        return self.scales * self.orientations * self.grid[0] * self.grid[1]

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)
        convert, dtype = to_gray if self.color == "gray" else to_float, self.working_type(images)
        if not images.shape[0]:  # The FFT libraries refuse an empty batch.
            return images.new_empty(0, convert(images).shape[1] * self.out_channels, dtype=self.result_type(images))
        options = _Options(self.size, self.orientations, self.grid, tuple(self._steps))
        return _gist(images, options=options, is_gray=self.color == "gray", dtype=dtype).to(self.result_type(images))


class _Options(NamedTuple):
    size: int
    orientations: int
    grid: tuple[int, int]
    steps: tuple[int, ...]
    """For each scale, the distance between the pixels over which a cell's mean is taken."""


@op()
def _gist(images: Tensor, *, options: _Options, is_gray: bool, dtype: torch.dtype) -> Tensor:
    convert = to_gray if is_gray else to_float
    with no_autocast(images.device):
        return map_chunks(
            lambda some: _describe(convert(some, dtype), options), images, floats_each=12 * options.size**2
        )


def _describe(pixels: Tensor, options: _Options) -> Tensor:
    margin = options.size // 8
    pixels = (255 * resize(pixels, (options.size, options.size)).relu()).log1p()
    spectrum = torch.fft.fft2(_evened(framed(pixels, margin, "symmetric"), options.size), norm="forward")[:, :, None]
    side, kind, means = options.size + 2 * margin, (pixels.dtype, pixels.device), []
    for scale, step in enumerate(options.steps):
        responses = filtered(spectrum, _bands(side, scale, options.orientations, *kind), step)
        real, imaginary = torch.view_as_real(responses).unbind(-1)
        down, across = (_cell_shares(options.size, margin, step, cells, *kind) for cells in options.grid)
        means.append(down @ (safe_sqrt(real.square().addcmul(imaginary, imaginary)) @ across.T))
    return torch.stack(means, 2).flatten(1)


def _evened(pixels: Tensor, size: int) -> Tensor:
    """Remove the shading, and divide by the local contrast that all channels have together."""
    gains = _low_pass(pixels.shape[-1], size, pixels.dtype, pixels.device)

    def blurred(x: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(x) * gains, x.shape[-2:])

    detail = pixels - blurred(pixels)
    return detail / (0.2 + (blurred(detail.square().mean(1, keepdim=True)).relu() + 1e-8).sqrt())


@constant
def _low_pass(side: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    cycles = _cycles(side, dtype, device) * (size / side)
    # Cut off far below rounding, since numbers too small to be normal are slow.
    gains = 0.5 ** (cycles / _CUT_OFF).square().clamp(max=40)
    return gains[:, None] * gains[: side // 2 + 1]


@constant
def _bands(side: int, scale: int, orientations: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the gains `(orientations, side, side)` of the bands of one scale."""
    x = _cycles(side, torch.float64, device) / side
    angles = torch.arange(orientations, dtype=x.dtype, device=device)[:, None, None] * (-math.pi / orientations)
    turn = (x[:, None].atan2(x) - angles + math.pi) % math.tau - math.pi
    exponent = 3.5 * (x[:, None].hypot(x) / _frequency(scale) - 1) ** 2 + math.pi * orientations**2 / 32 * turn**2
    return (-exponent.clamp(max=30)).exp().to(dtype)


def _frequency(scale: int) -> float:
    return 0.3 / 1.85**scale


def _cycles(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return (torch.arange(side, dtype=dtype, device=device) + side // 2) % side - side // 2


@constant
def _cell_shares(size: int, margin: int, step: int, cells: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the weights `(cells, samples)` that average over each cell, for every `step`-th pixel of a framed side."""
    middles = torch.arange(0, size + 2 * margin, step, dtype=dtype, device=device) + 0.5 - margin
    edges = torch.arange(cells + 1, dtype=dtype, device=device)[:, None] * (size / cells)
    return ((edges - middles) / step + 0.5).clamp(0, 1).diff(dim=0) * (step * cells / size)
