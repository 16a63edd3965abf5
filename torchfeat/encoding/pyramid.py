"""Spatial pyramid pooling (Lazebnik, Schmid and Ponce 2006).

The output holds the levels in order, the cells of each row by row, and each cell's K features together. A map is
pooled once, into the tiles that the lines of all grids cut it into, and each cell is put together from those.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_features, check_float, check_pair
from torchfeat.core.grids import cell_of_piece, common_edges, piece_of_position
from torchfeat.core.layout import to_float, to_rows
from torchfeat.core.numerics import reduce_by
from torchfeat.core.stage import Stage

MAX_DIVISION, MAX_LEVELS = 64, 16

_LONG_SUM = 1 << 14
"""With more positions, a running sum in float32 loses digits."""


class SpatialPyramid(Stage):
    """Pool a map in the cells of several grids: `(B, K, H, W)` to `(B, cells * K)`, whatever H and W.

    Scales `(B, K, S, H, W)` are pooled together. A set `(B, K, N)` has no positions, and takes `levels=(1,)` only. A
    cell that holds no position gives 0.

    Args:
        levels: The grids. Each is a number of cells a side, or (rows, columns).
        reduce: `"sum"` or `"max"`.
        weights: A factor for each level, `"equal"` for ones, or `"lazebnik"`: each grid's gain in cells a side over the
            next coarser one, as a share of the finest. That is 1/4, 1/4, 1/2 for levels 1, 2, 4.
        normalize: Divide sums by the number of positions, so that the image's size does not matter. Without this,
            sums are returned in float32 or better.

    Example:
        >>> SpatialPyramid(levels=(1, 2, (3, 1)))(torch.rand(2, 50, 10, 13)).shape
        torch.Size([2, 400])
    """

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
        self.register_buffer("_cell_of_tile", self._cells_of_tiles(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        check_features(self, x)
        rows = to_float(to_rows(x), self.working_type(x))
        terms = rows.double() if self.reduce == "sum" and math.prod(list(x.shape[2:])) > _LONG_SUM else rows
        tiles = reduce_by(terms, self.locate(x), x.shape[0] * self.tiles, self.reduce, -math.inf)
        return self.assemble(tiles.to(rows.dtype), x)

    def locate(self, x: Tensor) -> Tensor:
        """Return the tile, counted through the batch, of each of `to_rows(x)`."""
        if x.ndim < 4 and self.tiles > 1:
            raise ValueError(
                f"levels {self.levels} need a map (B, D, H, W), got shape {tuple(x.shape)}; use levels=(1,) for a set"
            )
        tiles = torch.arange(x.shape[0], device=x.device)[(..., *[None] * (x.ndim - 2))] * self.tiles
        if self.tiles > 1:
            down = piece_of_position(x.shape[-2], self._down, x.device)
            tiles = tiles + (down[:, None] * len(self._across) + piece_of_position(x.shape[-1], self._across, x.device))
        return tiles.expand(x.shape[0], *x.shape[2:]).flatten()

    def assemble(self, tiles: Tensor, x: Tensor) -> Tensor:
        """Turn the pooled tiles `(B * tiles, K)` of the map `x` into the output."""
        tiles = tiles.view(x.shape[0], self.tiles, tiles.shape[1]).transpose(0, 1).contiguous()
        scale = 1 / max(1, math.prod(list(x.shape[2:]))) if self.reduce == "sum" and self.normalize else 1
        levels = []
        for cells, size, factor in zip(self._cell_of_tile.to(x.device), self._sizes, self._factors, strict=True):
            pooled = reduce_by(tiles, cells, size, self.reduce, -math.inf)
            pooled = pooled.masked_fill(pooled.isneginf(), 0) if self.reduce == "max" else pooled
            levels.append(pooled.transpose(0, 1) * (factor * scale))
        vectors = torch.cat(levels, 1).flatten(1)
        return vectors if self.reduce == "sum" and not self.normalize else vectors.to(self.result_type(x))

    def _cells_of_tiles(self) -> Tensor:
        """Return the cell `(levels, tiles)` in which each tile lies."""
        return torch.tensor(
            [
                [y * columns + x for y in cell_of_piece(self._down, rows) for x in cell_of_piece(self._across, columns)]
                for rows, columns in self._grids
            ]
        )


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
