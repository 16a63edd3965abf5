"""Spatial pyramid pooling (Lazebnik, Schmid and Ponce 2006).

The output holds the levels in order, the cells of each row by row, and each cell's K features together. A map is
pooled once, into the tiles that the lines of all grids cut it into, and each cell is put together from those.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat.core.checks import check_bool, check_choice, check_features, check_float, check_pair
from torchfeat.core.grids import Edges, cell_of_piece, common_edges, piece_of_position
from torchfeat.core.keypoints import Keypoints, values_of, weigh
from torchfeat.core.layout import to_float, to_rows
from torchfeat.core.numerics import reduce_by, safe_divide
from torchfeat.core.stage import Stage

MAX_DIVISION, MAX_LEVELS, MAX_TILES = 64, 16, 1 << 14

_LONG_SUM = 1 << 14
"""With more positions, a running sum in float32 loses digits."""


class SpatialPyramid(Stage):
    """Pool a map in the cells of several grids: `(B, K, H, W)` to `(B, cells * K)`, whatever H and W.

    Scales `(B, K, S, H, W)` are pooled together. A set `(B, K, N)` has no positions, and takes `levels=(1,)` only.
    `Keypoints` are pooled where they lie, times their weights. A cell that holds no position gives 0.

    Args:
        levels: The grids. Each is a number of cells a side, or (rows, columns).
        reduce: `"sum"` or `"max"`.
        weights: A factor for each level, `"equal"` for ones, or `"lazebnik"`: each grid's gain in cells a side over the
            next coarser one, as a share of the finest. That is 1/4, 1/4, 1/2 for levels 1, 2, 4.
        normalize: Divide sums by the number of positions, or the keypoints' total weight, so that the image's size does
            not matter. Without this, sums are returned in float32 or better.

    Example:
        >>> SpatialPyramid(levels=(1, 2, (3, 1)))(torch.rand(2, 50, 10, 13)).shape
        torch.Size([2, 400])
    """

    takes_keypoints = True
    _cell_of_tile: Tensor

    def __init__(
        self,
        levels: Sequence[int | Sequence[int]] = (1, 2, 4),
        reduce: str = "sum",
        *,
        weights: str | Sequence[float] = "lazebnik",
        normalize: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(levels, str) or not isinstance(levels, Sequence) or not 1 <= len(levels) <= MAX_LEVELS:
            raise ValueError(f"levels must be a list of 1 to {MAX_LEVELS} grids such as [1, 2, 4], got {levels!r}")
        self._grids = [check_pair("each level", level, MAX_DIVISION) for level in levels]
        self.levels = tuple(rows if rows == columns else (rows, columns) for rows, columns in self._grids)
        self.reduce = check_choice("reduce", reduce, ("sum", "max"))
        self._factors = _level_factors(weights, self._grids)
        self.weights = weights if isinstance(weights, str) else tuple(self._factors)
        self.normalize = check_bool("normalize", normalize)
        self._down, self._across = map(common_edges, zip(*self._grids, strict=True))
        self._sizes = [rows * columns for rows, columns in self._grids]
        self.tiles = len(self._down) * len(self._across)
        """How many tiles a map is cut into."""
        if self.tiles > MAX_TILES:
            raise ValueError(
                f"the lines of all levels may cut a map into {MAX_TILES:,} tiles, got {self.tiles:,}; use levels that "
                "divide one another"
            )
        self.cells = sum(self._sizes)
        """How many cells all levels have together."""
        self.register_buffer("_cell_of_tile", self._cells_of_tiles(), persistent=False)

    def forward(self, x: Tensor | Keypoints) -> Tensor:
        values = values_of(x)
        check_features(self, values)
        rows = weigh(to_float(to_rows(values), self.working_type(values)), x)
        terms = rows.double() if self.reduce == "sum" and math.prod(list(values.shape[2:])) > _LONG_SUM else rows
        return self.assemble(reduce_by(terms, *self.locate(x), self.reduce, -math.inf)[:-1].to(rows.dtype), x)

    def locate(self, x: Tensor | Keypoints) -> tuple[Tensor, int]:
        """Return the tile, counted through the batch, of each row of `x`, and their number. The last takes padding."""
        values = values_of(x)
        count = values.shape[0] * self.tiles
        tiles = torch.arange(values.shape[0], device=values.device)[(..., *[None] * (values.ndim - 2))] * self.tiles
        if isinstance(x, Keypoints):
            tiles = torch.where(x.weights == 0, count, tiles + self._tile_of_keypoint(x))
        elif self.tiles > 1:
            self._check_map(x)
            down = piece_of_position(x.shape[-2], self._down, x.device)
            tiles = tiles + (down[:, None] * len(self._across) + piece_of_position(x.shape[-1], self._across, x.device))
        return tiles.expand(values.shape[0], *values.shape[2:]).flatten(), count + 1

    def members(self, x: Tensor | Keypoints) -> tuple[Tensor | None, Tensor | None]:
        """Tell what lies in each tile, for pooling by matrix products.

        Returns:
            The positions `(tiles, n)` to take for each tile, or None for all of them. And the weight `(B, tiles, n)`
            that each has there, or None for ones.
        """
        if isinstance(x, Keypoints):
            tiles = torch.arange(self.tiles, device=x.weights.device)[:, None]
            return None, x.weights[:, None] * (self._tile_of_keypoint(x)[:, None] == tiles)
        if self.tiles == 1:
            return None, None
        self._check_map(x)
        scales, height, width = math.prod(list(x.shape[2:-2])), x.shape[-2], x.shape[-1]
        positions, inside = _positions_of_tiles(scales, height, width, self._down, self._across, x.device)
        return positions, inside.expand(x.shape[0], -1, -1)

    def assemble(self, tiles: Tensor, x: Tensor | Keypoints) -> Tensor:
        """Turn the pooled tiles `(B * tiles, K)` of `x` into the output."""
        values = values_of(x)
        tiles = tiles.view(values.shape[0], self.tiles, tiles.shape[1]).transpose(0, 1).contiguous()
        scale: Tensor | float = 1
        if self.reduce == "sum" and self.normalize and isinstance(x, Keypoints):
            total = x.weights.sum(1, dtype=tiles.dtype)[:, None, None]
            scale = safe_divide(torch.ones_like(total), total)
        elif self.reduce == "sum" and self.normalize:
            scale = 1 / max(1, math.prod(list(values.shape[2:])))
        levels = []
        for cells, size, factor in zip(self._cell_of_tile.to(tiles.device), self._sizes, self._factors, strict=True):
            pooled = reduce_by(tiles, cells, size, self.reduce, -math.inf)
            pooled = pooled.masked_fill(pooled.isneginf(), 0) if self.reduce == "max" else pooled
            levels.append(pooled.transpose(0, 1) * (factor * scale))
        vectors = torch.cat(levels, 1).flatten(1)
        return vectors if self.reduce == "sum" and not self.normalize else vectors.to(self.result_type(values))

    def _check_map(self, x: Tensor) -> None:
        if x.ndim < 4:
            raise ValueError(
                f"levels {self.levels} need a map (B, D, H, W), got shape {tuple(x.shape)}; use levels=(1,) for a set"
            )

    def _tile_of_keypoint(self, x: Keypoints) -> Tensor:
        tiles = torch.zeros_like(x.weights, dtype=torch.int64)
        for axis, edges, stride in ((0, self._across, 1), (1, self._down, len(self._across))):
            for numerator, denominator in edges[1:]:
                tiles = tiles + stride * (x.positions[:, axis] >= numerator / denominator)
        return tiles

    def _cells_of_tiles(self) -> Tensor:
        """Return the cell `(levels, tiles)` in which each tile lies."""
        return torch.tensor(
            [
                [y * columns + x for y in cell_of_piece(self._down, rows) for x in cell_of_piece(self._across, columns)]
                for rows, columns in self._grids
            ]
        )


@constant
def _positions_of_tiles(
    scales: int, height: int, width: int, down: Edges, across: Edges, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the positions `(tiles, n)` in each tile of a map, padded to one length, and which of them are real."""
    (y, y_inside), (x, x_inside) = _runs(height, down, device), _runs(width, across, device)
    planes = torch.arange(scales, device=device)[:, None, None] * (height * width)
    positions = planes + y[:, None, None, :, None] * width + x[:, None, None, :]
    inside = (y_inside[:, None, None, :, None] & x_inside[:, None, None, :]).expand_as(positions)
    return positions.flatten(2).flatten(0, 1), inside.flatten(2).flatten(0, 1)


def _runs(size: int, edges: Edges, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the positions `(pieces, n)` in each piece of a side, and which of them are real."""
    starts = [(2 * size * numerator + denominator - 1) // (2 * denominator) for numerator, denominator in edges]
    lengths = [end - start for start, end in zip(starts, [*starts[1:], size], strict=True)]
    steps = torch.arange(max(lengths), device=device)
    runs = torch.stack([steps + start for start in starts]).clamp(max=size - 1)
    return runs, torch.stack([steps < length for length in lengths])


def _level_factors(weights: str | Sequence[float], grids: list[tuple[int, int]]) -> list[float]:
    if isinstance(weights, Sequence) and not isinstance(weights, str):
        if len(weights) != len(grids):
            raise ValueError(f"weights must have one number for each of {len(grids)} levels, got {weights!r}")
        return [check_float("each weight", weight, low=0) for weight in weights]
    if check_choice("weights", weights, ("lazebnik", "equal")) == "equal":
        return [1.0] * len(grids)
    sides = [math.sqrt(rows * columns) for rows, columns in grids]
    gains = [side - max((other for other in sides if other < side), default=0) for side in sides]
    return [gain / sides.count(side) / max(sides) for gain, side in zip(gains, sides, strict=True)]
