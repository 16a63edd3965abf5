"""Histograms of oriented gradients in cells: the first half of every HOG.

A gradient is the next pixel minus the previous one, and 0 across the image's border. Angles turn clockwise on the
screen from +x. Bin k spans k to k + 1 parts of 180 degrees, or of 360 if signed, so nine unsigned bins are centred on
10, 30, ... degrees. A histogram is the sum of its pixels' magnitudes, for intensities from 0 to 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import constant, map_bands
from torchfeat.core.checks import check_bool, check_choice, check_float, check_images, check_int, check_pair
from torchfeat.core.layout import to_float, unscaled
from torchfeat.core.stage import Stage
from torchfeat.descriptors.strips import Kernels
from torchfeat.descriptors.voting import pooled_votes
from torchfeat.filters.color import check_gray_or_rgb, to_gray
from torchfeat.filters.smoothing import gaussian_taps

MAX_EXTENT, MAX_BINS = 256, 180

_GRADIENTS = ("central", "interior", "sobel")


class Layout(NamedTuple):
    """How one side of an image is pooled. Output i weights the pixels from `first + step * i` on by each kernel."""

    first: int
    step: int
    kernels: Kernels
    extent: int
    """The pixels that an output stands for, from `step * i` on."""
    least: int
    """How many of those must lie in the image."""

    @classmethod
    def of(cls, first: int, step: int, kernels: Sequence[Sequence[float]], extent: int, least: int) -> "Layout":
        """Fill the kernels with zeros up to a whole number of steps."""
        return cls(first, step, tuple((*each, *[0.0] * (-len(each) % step)) for each in kernels), extent, least)

    @classmethod
    def of_cells(cls, size: int, step: int, interpolate: bool, least: int) -> "Layout":
        """Lay out single cells. With `interpolate` each takes votes from half a cell beyond its edges."""
        spill = size // 2 if interpolate else 0
        return cls.of(
            -spill, step, [[cell_weight(x, size, interpolate) for x in range(-spill, size + spill)]], size, least
        )

    def count(self, size: int) -> int:
        """Return the outputs along a side of `size` pixels."""
        return (size - self.least) // self.step + 1


def cell_weight(pixel: int, size: int, interpolate: bool) -> float:
    """Return the share that a cell of `size` pixels, beginning at 0, gets of a pixel's vote."""
    return max(0.0, 1 - abs((pixel + 0.5) / size - 0.5)) if interpolate else float(0 <= pixel < size)


class OrientedHistograms(Stage):
    """What `HOGCells` and `HOG` share: the options of gradients and votes, and the geometry of the map."""

    _layouts: tuple[Layout, Layout]
    _neighbors = 0
    """How many positions to each side enter the normalisation of one."""

    def __init__(
        self,
        bins: int,
        signed: bool,
        interpolate_angle: bool,
        interpolate_space: bool,
        centered: bool,
        from_vertical: bool,
        intensity: str,
        color: str,
        gradient: str,
        blur: float,
    ) -> None:
        super().__init__()
        self.bins = check_int("bins", bins, 2, MAX_BINS)
        self.signed = check_bool("signed", signed)
        self.interpolate_angle = check_bool("interpolate_angle", interpolate_angle)
        self.interpolate_space = check_bool("interpolate_space", interpolate_space)
        self.centered = check_bool("centered", centered)
        self.from_vertical = check_bool("from_vertical", from_vertical)
        self.intensity = check_choice("intensity", intensity, ("linear", "sqrt", "log"))
        self.color = check_choice("color", color, ("strongest", "separate", "gray"))
        self.gradient = check_choice("gradient", gradient, _GRADIENTS)
        self.blur = check_float("blur", blur, low=0, high=16)
        self._blur_taps = gaussian_taps(self.blur) if self.blur else ()

    @property
    def stride(self) -> int | tuple[int, int]:
        """Map position i is centred on pixel `offset + stride * i`. It is (rows, columns) where they differ."""
        return _one_if_equal(*(layout.step for layout in self._layouts))

    @property
    def offset(self) -> float | tuple[float, float]:
        """The pixel on which the first position is centred."""
        return _one_if_equal(*((layout.extent - 1) / 2 for layout in self._layouts))

    def _describe(self, images: Tensor, finish: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `finish` to the histograms `(B, channels, cells * bins, H', W')` of each chunk of images."""
        down, across = self._layouts
        check_images(self, images, least=(max(down.least, 2), max(across.least, 2)))
        if self.color == "gray":
            check_gray_or_rgb(images)
        # Differences of roots or logarithms are not exact, and a hard vote near an edge needs all their digits.
        dtype = self.working_type(images) if self.interpolate_angle or self.intensity == "linear" else torch.float64
        options: dict[str, Any] = {
            "pixels": (self.color, self.intensity, self._blur_taps),
            "gradient": self.gradient,
            "votes": (self.bins, self.signed, self.interpolate_angle, self.centered, self.from_vertical),
            "layouts": (tuple(down[:3]), tuple(across[:3])),
        }

        def describe(chunk: Tensor) -> Tensor:
            chunk = to_gray(chunk, dtype) if self.color == "gray" and chunk.shape[1] > 1 else chunk
            values, unit = unscaled(to_float(chunk, dtype) if self.intensity == "log" else chunk, dtype)
            gain = math.sqrt(unit) if self.intensity == "sqrt" else unit
            sides = zip(chunk.shape[2:], self._layouts, strict=True)
            rows, columns = [_filled(side.count(size), gain, dtype, images.device) for size, side in sides]
            return finish(pooled_votes(values, rows, columns, **options)).to(self.result_type(images))

        planes = 3 + images.shape[1] + self.bins * len(down.kernels) // down.step
        around = 1 + len(self._blur_taps) // 2 + self._neighbors * down.step
        reach = around - down.first, around + down.first + len(down.kernels[0])
        return map_bands(
            describe, images, floats_per_pixel=planes, reach=reach, step=down.step, rows=down.count(images.shape[2])
        )


class HOGCells(OrientedHistograms):
    """The histograms of HOG without blocks or normalisation: `(B, C, H, W)` to `(B, bins, H', W')`.

    A side of H pixels gives (H - cell_size) // step + 1 cells. Sizes are one number or (rows, columns).

    Args:
        cell_size: The side of a cell in pixels.
        step: Pixels from one cell to the next. The default is `cell_size`, and less makes cells overlap.
        bins: The number of directions.
        signed: Tell dark-to-bright from bright-to-dark, over 360 degrees.
        interpolate_angle: Split each vote between the two nearest bins. Otherwise only magnitudes have a gradient.
        interpolate_space: Weight each pixel by a tent that reaches to the middle of the next cell.
        centered: Centre bin 0 on the direction from which angles count, instead of beginning it there.
        from_vertical: Count angles from +y towards +x.
        intensity: Take gradients of the `"linear"` values, their `"sqrt"`, or `"log"`, which is log(value + 1/255).
        color: Use the `"strongest"` channel at each pixel, convert to `"gray"`, or keep the channels `"separate"`,
            which gives the features of each in turn.
        gradient: `"central"` differences; `"interior"`, where border pixels do not vote; or `"sobel"`, unscaled.
        blur: The sigma in pixels of a Gaussian that smooths the image first.

    Example:
        >>> HOGCells(cell_size=14, step=7, bins=12, signed=True)(torch.rand(2, 1, 28, 28)).shape
        torch.Size([2, 12, 3, 3])
    """

    def __init__(
        self,
        cell_size: int | Sequence[int] = 8,
        step: int | Sequence[int] | None = None,
        bins: int = 9,
        *,
        signed: bool = False,
        interpolate_angle: bool = True,
        interpolate_space: bool = True,
        centered: bool = False,
        from_vertical: bool = False,
        intensity: str = "linear",
        color: str = "strongest",
        gradient: str = "central",
        blur: float = 0.0,
    ) -> None:
        super().__init__(
            bins,
            signed,
            interpolate_angle,
            interpolate_space,
            centered,
            from_vertical,
            intensity,
            color,
            gradient,
            blur,
        )
        self.cell_size = check_pair("cell_size", cell_size, MAX_EXTENT)
        self.step = None if step is None else check_pair("step", step, MAX_EXTENT)
        down, across = (
            Layout.of_cells(*side, interpolate_space, side[0])
            for side in zip(self.cell_size, self.step or self.cell_size, strict=True)
        )
        self._layouts = down, across

    @property
    def out_channels(self) -> int:
        """The features at a position, for each channel that is kept separate."""
        return self.bins

    def forward(self, images: Tensor) -> Tensor:
        return self._describe(images, lambda histograms: histograms.flatten(1, 2))


def _one_if_equal(down: Any, across: Any) -> Any:
    return down if down == across else (down, across)


@constant
def _filled(count: int, value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((count,), value, dtype=dtype, device=device)
