"""Where a histogram's bins lie in its output vector.

Channels form groups of equal size, and each group is one joint histogram whose last channel runs fastest. The groups
follow one another. A position in that vector is a slot.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import constant

MAX_SLOTS = 1 << 24


class Axes(NamedTuple):
    """The bins of each channel, whether it is circular, and the channels in a group."""

    bins: tuple[int, ...]
    circular: tuple[bool, ...]
    group: int

    def shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of each group's histogram."""
        return [self.bins[start : start + self.group] for start in range(0, len(self.bins), self.group)]

    def sizes(self) -> list[int]:
        """Return the slots of each group."""
        return [math.prod(list(shape)) for shape in self.shapes()]

    def check_size(self, cells: int) -> None:
        """Refuse a histogram that is too large to hold."""
        if (slots := cells * sum(self.sizes())) > MAX_SLOTS:
            if self.group > 24:
                raise ValueError(
                    f"a joint histogram of {self.group} channels is too large; if images are not (B, C, H, W), move or "
                    "add those axes, and otherwise use group=1 or 2, or BagOfWords, which learns its bins"
                )
            raise ValueError(
                f"a joint histogram of {' x '.join(map(str, self.shapes()[0]))} bins would hold {slots:,} numbers an "
                f"image, but the most is {MAX_SLOTS:,}; use fewer bins, group=1 or 2 for separate histograms of fewer "
                "channels, or BagOfWords, which learns its bins"
            )


class Columns(NamedTuple):
    """Numbers `(C, 1)` for each channel. A vote's slot is the sum of `bin * stride + start` over its group."""

    bins: Tensor
    circular: Tensor
    stride: Tensor
    start: Tensor


@constant
def columns(bins: tuple[int, ...], circular: tuple[bool, ...], group: int, device: torch.device) -> Columns:
    """Return the layout of `Axes(bins, circular, group)` as tensors."""
    axes = Axes(bins, circular, group)
    strides = [math.prod(list(shape[axis + 1 :])) for shape in axes.shapes() for axis in range(group)]
    firsts = [0, *itertools.accumulate(axes.sizes())]
    starts = [0 if channel % group else firsts[channel // group] for channel in range(len(bins))]
    return Columns(*[torch.tensor(each).to(device)[:, None] for each in (bins, circular, strides, starts)])
