"""Summing a map under sets of points, at every position. Chamfer matching and the circle transform both do that."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchfeat.core.numerics import reduce_by
from torchfeat.filters.correlation import in_tiles, tile_area

MAX_REACH = 1024
"""The farthest that a point may lie from its set's centre, along either axis."""

_SPECTRA = 1 << 23
"""The most numbers in the kernels that are applied together, at the size of a tile."""


def under_points(maps: Tensor, offsets: Tensor, weights: Tensor, reach: int) -> Iterator[Tensor]:
    """Yield `out[b, s, y, x]`, the sum of `weights[s, n, c] * maps[b, c, (y, x) + offsets[s, n]]`, in groups of sets.

    `maps` have a margin of `reach` pixels, which the results lack. The cost does not depend on the number of points.
    """
    side = 2 * reach + 1
    sets = max(2, _SPECTRA // tile_area(maps, side) // 2 * 2)  # The FFT takes kernels in pairs.
    for places, shares in zip((offsets + reach).split(sets), weights.split(sets), strict=True):
        which = torch.arange(len(places), device=maps.device)[:, None]
        cells = ((which * side + places[..., 0]) * side + places[..., 1]).flatten()
        sums = [
            in_tiles(plane, reduce_by(share, cells, len(places) * side**2).view(-1, side, side), fft=True)
            for plane, share in zip(maps.split(1, 1), shares.to(maps.dtype).flatten(0, 1).unbind(1), strict=True)
        ]
        yield sum(sums[1:], sums[0])
