"""Edges: ridges of the gradient's magnitude (Canny 1986).

The image is blurred, with reflected borders, and Sobel's filter gives the gradient. Its magnitude is 8 times the slope,
and thresholds are in those units, as in kornia and scikit-image. The hard form gives the edges of kornia's `canny`
with a kernel of 2 ceil(3 sigma) - 1 pixels. It shares its first steps with the soft form, and uses no convolution.
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, map_bands, map_chunks, op
from torchfeat.core.checks import check_bool, check_float, check_images
from torchfeat.core.stage import Stage
from torchfeat.filters.borders import framed, neighbor
from torchfeat.filters.color import to_gray
from torchfeat.filters.derivatives import MAX_SIGMA
from torchfeat.filters.gradient import sobel
from torchfeat.filters.smoothing import Taps, blur, gaussian_taps

_FLAT = 1e-6
"""kornia adds this to the squared magnitude."""

_ROUNDING = 1e-11
"""No threshold lets a squared magnitude below this pass."""

_NORMALS = ((0, 1), (1, 0), (1, 1), (1, -1))
"""The steps (down, right) to a neighbour across an edge."""

_PLANES = {"n": 3, "h": 480, "w": 640}


class EdgeMap(Stage):
    """Find edges: grey or RGB images to `(B, 1, H, W)`, which is 1 on an edge and 0 elsewhere.

    Args:
        sigma: That of the blur, in pixels.
        low: A ridge is followed while its magnitude is above this.
        high: A ridge is kept if its magnitude is above this somewhere.
        soft: Give differentiable strengths from 0 to 1 instead. They rise smoothly from `low` to `high`, and a ridge
            that runs between two pixels is shared by them. The hard form has no gradient, and waits for a GPU.

    Example:
        >>> step = torch.tensor([0, 0, 0, 0.5, 1, 1, 1]).expand(1, 1, 7, 7)
        >>> EdgeMap()(step)[0, 0, 3]
        tensor([0., 0., 0., 1., 0., 0., 0.])
    """

    out_channels, stride, offset = 1, 1, 0.0

    def __init__(self, sigma: float = 1.0, low: float = 0.1, high: float = 0.2, *, soft: bool = False) -> None:
        super().__init__()
        self.sigma = check_float("sigma", sigma, low=0.25, high=MAX_SIGMA)
        self.low = check_float("low", low)
        self.high = check_float("high", high, low=self.low)
        self.soft = check_bool("soft", soft)
        if soft and low == high:
            raise ValueError(f"soft edges rise from low to high, but both are {low}; raise high")
        self._taps = gaussian_taps(sigma, reach=3 if soft else (math.ceil(3 * sigma) - 1.5) / sigma)

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)

        low, high = [max(limit**2 - _FLAT, _ROUNDING) for limit in (self.low, self.high)]

        def ridges(part: Tensor) -> Tensor:
            planes = to_gray(part, self.working_type(part))[:, 0]
            if self.soft:
                return _soft_ridges(planes, taps=self._taps, low=self.low, high=self.high)[:, None]
            return _ridges(planes, taps=self._taps)[:, None]

        def of_chunk(chunk: Tensor) -> Tensor:
            found = map_bands(ridges, chunk, floats_per_pixel=3, reach=(len(self._taps) // 2 + 2,) * 2)
            return found if self.soft else _follow(found[:, 0], low=low, high=high)[:, None]

        edges = map_chunks(of_chunk, images if self.soft else images.detach(), floats_each=3 * images.shape[2:].numel())
        return edges.to(self.result_type(images))


@op("n h w -> n h w", typical=_PLANES, cost=30)
def _ridges(planes: Tensor, *, taps: Taps) -> Tensor:
    """Return the squared magnitude where it peaks along the gradient, rounded to 45 degrees, and -1 elsewhere."""
    dx, dy = sobel(blur(planes, taps, "reflect"))
    around = framed(dx * dx + dy * dy, 1, "zeros")
    own, slope = neighbor(around, 0, 0), math.tan(math.pi / 8)
    before, after = ([neighbor(around, sign * down, sign * right) for down, right in _NORMALS] for sign in (-1, 1))
    # Of two equal pixels side by side the first is kept. Equal diagonal neighbours leave it to the line between them.
    level, upright = ((own > before[axis]) & (own >= after[axis]) for axis in (0, 1))
    diagonal = own > torch.where(dx * dy > 0, before[2].maximum(after[2]), before[3].maximum(after[3]))
    is_level, is_upright = dy.abs() <= slope * dx.abs(), dx.abs() <= slope * dy.abs()
    is_peak = (is_level & level) | (is_upright & upright) | (~is_level & ~is_upright & diagonal)
    return torch.where(is_peak, own, -1.0)


@op(cost=40, cpu=Kernel("edges_kernels.follow"))
def _follow(ridges: Tensor, *, low: float, high: float) -> Tensor:
    """Keep the 8-connected pieces of `ridges > low` that hold a value above `high`."""
    from kornia.contrib import connected_components_union_find

    pieces = connected_components_union_find(ridges[:, None] > low)[:, 0]
    is_kept = ridges.new_zeros(ridges.numel() + 1)
    is_kept[pieces[ridges > high]] = 1
    return is_kept[pieces]


@op("n h w -> n h w", typical=_PLANES, cost=55)
def _soft_ridges(planes: Tensor, *, taps: Taps, low: float, high: float) -> Tensor:
    dx, dy = sobel(blur(planes, taps, "reflect"))
    squares = dx * dx + dy * dy + _FLAT
    # Across a blurred step the logarithm is a parabola, so three values tell how far away its top is.
    around = framed(squares.log(), 1, "replicate")
    cos, sin = dx * dx - dy * dy, 2 * dx * dy  # Those of twice the direction, which weigh the two nearest normals.
    nearness = torch.zeros_like(squares)
    for (down, right), weight in zip(_NORMALS, (cos, -cos, sin, -sin), strict=True):
        before, after = neighbor(around, -down, -right), neighbor(around, down, right)
        bend = (2 * neighbor(around, 0, 0) - before - after).relu()
        nearness = nearness + weight.relu() * (bend - (after - before).abs() / 2).relu() / (bend + 1e-3)
    rise = ((squares.sqrt() - low) / (high - low)).clamp(0, 1)
    return rise * rise * (3 - 2 * rise) * nearness / (cos.abs() + sin.abs() + _FLAT**2)
