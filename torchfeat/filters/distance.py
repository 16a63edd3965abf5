"""The exact Euclidean distance to the nearest site, such as an edge pixel.

    distance(p)^2 = min over pixels q of |p - q|^2 + height(q)^2

A site has height 0. Any other pixel is as high as the image's diagonal, so that is the distance where there is no site.
The minimum is taken along columns and then along rows (Felzenszwalb and Huttenlocher 2012).
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, map_chunks, materialize, op
from torchfeat.core.checks import check_bool
from torchfeat.core.numerics import safe_sqrt
from torchfeat.core.stage import Stage
from torchfeat.filters.edge_maps import check_edges, strengths

MAX_SIDE = 1 << 15

UNIT = 1 << 14
"""Squared heights are compared as whole multiples of its inverse. With an index, they then fit in 63 bits."""


class DistanceTransform(Stage):
    """Give each pixel of `(B, C, H, W)` its distance in pixels to the nearest non-zero one of its channel.

    This is SciPy's `distance_transform_edt(maps == 0)`. A map that is all zero gets the length of its diagonal, which
    is more than any true distance. Maps may also be boolean, or of any integer type.

    Args:
        soft: Take a value e between 0 and 1 for a weak site, which lies 1 / e - 1 pixels above the image. Masks give
            the same distances as before, and the result has a gradient.

    Example:
        >>> DistanceTransform()(torch.tensor([[[[0, 0, 1, 0, 0, 0]]]]))
        tensor([[[[2., 1., 0., 1., 2., 3.]]]])
    """

    stride, offset = 1, 0.0

    def __init__(self, *, soft: bool = False) -> None:
        super().__init__()
        self.soft = check_bool("soft", soft)

    def forward(self, maps: Tensor) -> Tensor:
        check_edges(self, maps, one_channel=False)
        return distance_transform(maps, self.working_type(maps), soft=self.soft)[0].to(self.result_type(maps))

    def nearest(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distances, and each pixel's nearest site `(B, C, H, W)` as `y * W + x`, or -1 if there is none."""
        check_edges(self, maps, one_channel=False)
        distances, sites = distance_transform(maps, self.working_type(maps), soft=self.soft, with_sites=True)
        return distances.to(self.result_type(maps)), sites


def distance_transform(
    maps: Tensor, dtype: torch.dtype, *, soft: bool, with_sites: bool = False
) -> tuple[Tensor, Tensor]:
    """Return what `DistanceTransform.nearest` does. Without `with_sites`, the second result is empty."""
    height, width = maps.shape[2:]
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"distances need maps of at most {MAX_SIDE:,} pixels a side, got {height} x {width}; resize")
    soft = soft and maps.is_floating_point()
    return _transform(maps if soft else maps.detach(), dtype=dtype, soft=soft, with_sites=with_sites)


@op(cost=80, cpu=Kernel("distance_kernels.transform"))
def _transform(maps: Tensor, *, dtype: torch.dtype, soft: bool, with_sites: bool) -> tuple[Tensor, Tensor]:
    height, width = maps.shape[2:]
    diagonal = math.hypot(height, width)
    values = strengths(maps if soft else maps.bool(), dtype).flatten(0, 1)
    is_site = values > 1 / (1 + diagonal)
    heights = torch.where(is_site, (1 / torch.where(is_site, values, 1.0) - 1).relu(), diagonal)
    sites = map_chunks(_sites, heights.detach(), floats_each=8 * height * width).flatten(1)
    own = torch.arange(height * width, device=maps.device)
    flat = (sites // width - own // width).square() + (sites % width - own % width).square()
    distances = safe_sqrt(flat.to(dtype) + heights.flatten(1).gather(1, sites).square())
    distances = distances + values.detach().flatten(1).amax(1, keepdim=True).clamp(0, 0)  # NaN is not hidden.
    if not with_sites:
        return distances.view(maps.shape), sites.new_empty(0, 1, 1, 1)
    return distances.view(maps.shape), torch.where(is_site.flatten(1).gather(1, sites), sites, -1).view(maps.shape)


def _sites(heights: Tensor) -> Tensor:
    """Return the pixel of `(N, H, W)`, as `y * W + x`, that gives each pixel its minimum."""
    costs = (heights.double().square() * UNIT).round().long()
    rows = _lowest(costs.mT).mT
    own = torch.arange(heights.shape[1], device=heights.device)[:, None]
    columns = _lowest(costs.gather(1, rows) + (rows - own).square() * UNIT)
    return rows.gather(2, columns) * heights.shape[2] + columns


@op(cost=40, cpu=Kernel("distance_kernels.lowest"))
def _lowest(costs: Tensor) -> Tensor:
    """Return, for each place x on the last axis, the first j that minimises `costs[j] + (x - j)^2 * UNIT`.

    That j never falls as x grows. So the answers at two places bound the one halfway between them, and each round
    halves all gaps at once, with one look at each j.
    """
    shape, size = costs.shape, costs.shape[-1]
    costs = costs.flatten(0, -2).contiguous()
    # A key is the cost without the x^2 that all j share, followed by j, so that the least key also names its j.
    j = _places(size, costs)
    intercepts, slope = (costs + j * j * UNIT) * size + j, -2 * UNIT * size
    gap = 1 << size.bit_length()
    best = torch.stack([torch.zeros_like(costs[:, 0]), torch.full_like(costs[:, 0], size - 1)], 1)
    while gap > 1:  # `best` holds bounds or answers for x = -1, gap - 1, 2 gap - 1 and so on.
        inner, upper = best[:, 1:-1], best[:, 1:]
        interval = torch.zeros_like(costs).scatter_add(1, inner, torch.ones_like(inner)).cumsum(1)
        middles = _places(upper.shape[1], costs) * gap + (gap // 2 - 1)
        keys = (intercepts + j * (slope * (gap // 2 - 1))).addcmul(interval, j * (slope * gap))
        least = (intercepts.gather(1, upper) + upper * (middles * slope)).scatter_reduce(1, interval, keys, "amin")
        gap //= 2
        best = torch.cat([best[:, :1], torch.stack([least % size, upper], 2).flatten(1)], 1)[:, : size // gap + 2]
    return best[:, 1 : size + 1].reshape(shape)


def _places(count: int, like: Tensor) -> Tensor:
    """Return 0, 1, 2 and so on, in memory. A compiler would otherwise multiply them as indices, in 32 bits."""
    return materialize(torch.arange(count, device=like.device))
