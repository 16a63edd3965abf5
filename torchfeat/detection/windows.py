"""Where windows lie: in a feature map, in the levels of a pyramid, and in the image."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchfeat._runtime import constant
from torchfeat.core.pipeline import Pipeline

MAX_LEVELS = 512


class Side(NamedTuple):
    """A detector's geometry along one axis, in pixels of a level unless it says otherwise."""

    window: int
    margin: int
    stride: int
    padding: int
    span: int
    """The map positions from a window's first to its last."""

    @property
    def least(self) -> int:
        """The smallest level: there a window crosses one border by all of the padding."""
        return max(2, self.window - self.padding)

    def windows(self, size: int) -> int:
        """Return how many windows a level of `size` pixels has."""
        return (size + 2 * self.padding - self.window) // self.stride + 1


class Level(NamedTuple):
    """One level of a pyramid. Pairs are (y, x)."""

    size: tuple[int, int]
    """Its pixels, without the padding."""
    scale: tuple[float, float]
    """The image's pixels for each of its own."""


def map_geometry(features: nn.Module) -> list[tuple[int, int]]:
    """Return, for y and x, the stride of a feature map and the pixels that one of its positions stands for."""
    geometry = [(1, 1), (1, 1)]
    for stage in _in_order(features):
        if hasattr(stage, "offset"):
            strides, offsets = (
                each if isinstance(each, tuple) else (each, each) for each in (stage.stride, stage.offset)
            )
            geometry = [
                (stride * step, extent + round(2 * offset) * stride)
                for (stride, extent), step, offset in zip(geometry, strides, offsets, strict=True)
            ]
    return geometry


def _in_order(stage: nn.Module) -> Iterator[Any]:
    if isinstance(stage, Pipeline):
        for part in stage:
            yield from _in_order(part)
    else:
        yield stage


def levels(size: tuple[int, int], sides: tuple[Side, Side], first: float, last: float, step: float) -> list[Level]:
    """Return the levels of an image of `size`, at the scales `first`, `first * step` and so on, up to `last`."""
    result: list[Level] = []
    for index in range(MAX_LEVELS):
        scale = first * step**index
        height, width = round(size[0] / scale), round(size[1] / scale)
        if scale > last * (1 + 1e-9) or height < sides[0].least or width < sides[1].least:
            return result
        result.append(Level((height, width), (size[0] / height, size[1] / width)))
    raise ValueError(f"a scale_step of {step} gives more than {MAX_LEVELS} levels; raise it, or set max_scale")


@constant
def level_table(pyramid: tuple[Level, ...], sides: tuple[Side, Side], device: torch.device) -> tuple[Tensor, ...]:
    """Return the number of each level's first window, its windows in a row, and its scale (x, y)."""
    counts = torch.tensor([[side.windows(n) for side, n in zip(sides, level.size, strict=True)] for level in pyramid])
    scales = torch.tensor([level.scale[::-1] for level in pyramid], dtype=torch.float32)
    return tuple(each.to(device) for each in (counts.prod(1).cumsum(0) - counts.prod(1), counts[:, 1], scales))


def boxes_of(numbers: Tensor, pyramid: tuple[Level, ...], sides: tuple[Side, Side]) -> Tensor:
    """Return the boxes (x1, y1, x2, y2) of the objects in windows, which are numbered by level, row and column."""
    firsts, widths, scales = level_table(pyramid, sides, numbers.device)
    level = torch.searchsorted(firsts, numbers, right=True) - 1
    place, width = numbers - firsts[level], widths[level]
    down, across = sides
    left = place % width * across.stride + (across.margin - across.padding)
    top = place // width * down.stride + (down.margin - down.padding)
    corners = [left, top, left + (across.window - 2 * across.margin), top + (down.window - 2 * down.margin)]
    return torch.stack(corners, -1) * scales[level].tile(2)
