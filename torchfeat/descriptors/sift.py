"""Dense SIFT (Lowe 2004), with the flat window of VLFeat's `vl_dsift`.

Each pixel's gradient votes for 8 directions. The votes are averaged under a triangle of 2 b - 1 pixels around each of
4 x 4 bin centres, which lie b = `bin_size` apart, and each bin is weighted by the mean over it of a Gaussian with
sigma 2 b. The 128 values get length 1, are cut off at 0.2, and get length 1 again.

Channel `32 * row + 8 * column + direction` holds a bin. Direction 0 points along +x, and they turn clockwise on the
screen. The first bin of the first descriptor is centred on pixel (0, 0), and the gradients of border pixels continue
outwards. A side of H pixels gives (H - 3 b - 1) // step + 1 descriptors.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat._runtime import constant, map_chunks, materialize, op
from torchfeat.core.checks import check_bool, check_float, check_images, check_int, check_ints
from torchfeat.core.layout import unscaled
from torchfeat.core.numerics import signed_power
from torchfeat.core.stage import Stage
from torchfeat.descriptors.band import pool, triangle_weights, window_tables, windows
from torchfeat.descriptors.orientation import orientation_votes
from torchfeat.filters.color import check_gray_or_rgb, to_gray
from torchfeat.filters.gradient import differences, polar

_DIRECTIONS, _BINS, _CLIP = 8, 4, 0.2

_NOISE = 2e-6
"""Contrast at the level of float32 rounding, which must not be normalised into a descriptor."""


class DenseSIFT(Stage):
    """SIFT descriptors on a regular grid: `(B, 1 or 3, H, W)` to `(B, 128, H', W')`.

    Args:
        bin_size: Pixels from one spatial bin to the next. A list gives several scales around the same centres (to half
            a pixel), as `(B, 128, scales, H', W')`.
        step: Pixels from one descriptor to the next.
        root: Give RootSIFT, the square root of the L1-normalised descriptor.
        damping: A descriptor of contrast c is scaled by c^2 / (c^2 + (damping * r)^2), where r is the root mean square
            contrast of its image. So noise in the sky does not look like texture, whatever the exposure. With 0, all
            descriptors that are not flat have length 1.

    The preset `"vlfeat"` gives the values of `vl_dsift` with a flat window.

    Example:
        >>> DenseSIFT(bin_size=4, step=8)(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 128, 7, 11])
    """

    presets = {"vlfeat": {"damping": 0.0, "root": False}}  # noqa: RUF012
    out_channels = _BINS * _BINS * _DIRECTIONS

    def __init__(
        self, bin_size: int | Sequence[int] = 4, step: int = 8, *, root: bool = False, damping: float = 0.03
    ) -> None:
        super().__init__()
        check = check_ints if isinstance(bin_size, Sequence) else check_int
        self.bin_size = check("bin_size", bin_size, high=256)
        self.step = check_int("step", step, high=4096)
        self.root = check_bool("root", root)
        self.damping = check_float("damping", damping, low=0)
        self._scales = self.bin_size if isinstance(self.bin_size, tuple) else (self.bin_size,)
        self._span = (_BINS - 1) * max(self._scales)

    @property
    def stride(self) -> int:
        """Map position i is centred on pixel `offset + stride * i`."""
        return self.step

    @property
    def offset(self) -> float:
        """The pixel on which the first descriptor is centred."""
        return self._span / 2

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images, least=self._span + 1)
        check_gray_or_rgb(images)
        floats_per_pixel = 8 + len(self._scales) * self.out_channels // self.step**2
        floats_each = images.shape[2] * images.shape[3] * floats_per_pixel
        return map_chunks(self._describe, images, floats_each=floats_each).movedim(-1, 1)

    def _describe(self, images: Tensor) -> Tensor:
        pixels, unit = unscaled(images, self.working_type(images))
        maps = []
        for bin_size in self._scales:
            geometry = (bin_size, self.step, self._span)
            down, across = [_tables(size, *geometry, math.sqrt(unit), images.device) for size in images.shape[2:]]
            maps.append(_dense_sift(pixels, *down, *across, geometry=geometry, root=self.root, damping=self.damping))
        return (torch.stack(maps, 1) if isinstance(self.bin_size, tuple) else maps[0]).to(self.result_type(images))


def _cell_grid(bin_size: int, step: int, span: int) -> tuple[int, int]:
    """Return the first centre and the spacing of the cells, which are so close that descriptors share them."""
    return (span - (_BINS - 1) * bin_size) // 2, math.gcd(bin_size, step)


@constant
def _tables(size: int, bin_size: int, step: int, span: int, gain: float, device: torch.device) -> tuple[Tensor, ...]:
    """Return the tables along one side: two from pixels to cells, and three from cells to each descriptor's bins."""
    origin, spacing = _cell_grid(bin_size, step, span)
    stride, dilation, count = step // spacing, bin_size // spacing, (size - 1 - span) // step + 1
    cells = (count - 1) * stride + (_BINS - 1) * dilation + 1
    cells += cells % 2  # They are pooled in pairs.
    centers = torch.arange(_BINS, dtype=torch.float32, device=device) - (_BINS - 1) / 2
    pixels = centers[:, None] + torch.arange(1 - bin_size, bin_size, dtype=torch.float32, device=device) / bin_size
    window = torch.exp(-((pixels / 2) ** 2) / 2).mean(1) * (gain / bin_size**2)
    return (
        *triangle_weights(size, cells, origin=origin, spacing=spacing, radius=bin_size, device=device),
        *window_tables(cells, count, stride=stride, dilation=dilation, weights=window),
    )


@op(
    "b _ h w, r _, h _, y _, r _, r _, c _, w _, x _, c _, c _ -> b y x _",
    typical={"b": 3, "h": 200, "w": 264, "r": 50, "c": 66, "y": 24, "x": 32},
    cost=20,
)
def _dense_sift(images: Tensor, *tables: Tensor, geometry: tuple[int, int, int], root: bool, damping: float) -> Tensor:
    """Describe `(B, C, H, W)` as `(B, H', W', 128)`, given the `_tables` of the height and of the width."""
    (bin_size, step, _), (origin, spacing) = geometry, _cell_grid(*geometry)
    down, across = tables[:5], tables[5:]
    pooling, cutting = (origin - bin_size + 1, spacing), (step // spacing, bin_size // spacing)
    gray = to_gray(images)[:, 0]
    magnitude, turns = map(materialize, polar(*differences(gray, inside=0.5, border=1.0)))
    # Rows are pooled in vectors along the width, and columns in vectors of the 16 directions of two rows of cells.
    rows = materialize(pool(orientation_votes(magnitude, turns, _DIRECTIONS), down[0], down[1], 1, *pooling))
    pairs = materialize(rows.unflatten(1, (-1, 2)).flatten(2, 3).mT)
    cells = materialize(pool(pairs, across[0], across[1], 2, *pooling))
    cells = cells.unflatten(3, (2, _DIRECTIONS)).transpose(2, 3).flatten(1, 2)
    bins = windows(windows(cells, down[2], down[3], down[4], 1, *cutting), across[2], across[3], across[4], 3, *cutting)
    return _normalize(materialize(bins.transpose(2, 3)).flatten(3), root, damping)


def _normalize(bins: Tensor, root: bool, damping: float) -> Tensor:
    energy = materialize((bins * bins).sum(3, keepdim=True))
    typical = energy.mean((1, 2), keepdim=True)
    gain = materialize(energy / (energy + damping**2 * typical + _NOISE**2))
    clipped = (bins * materialize((energy + _NOISE**2).rsqrt())).clamp(max=_CLIP)
    if root:
        share = clipped * materialize(1 / (clipped.sum(3, keepdim=True) + 1e-6))
        return signed_power(share, 0.5, floor=1e-6) * gain
    return clipped * materialize(gain * ((clipped * clipped).sum(3, keepdim=True) + 1e-12).rsqrt())
