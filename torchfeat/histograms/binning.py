"""From values `(B, C, N)` to votes for bins, and from votes to sums.

Votes exist for one cache-sized piece at a time, in the backward pass too. Sums are float64, since a count in float32
stalls at 2^24.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import Kernel, chunks, map_chunks, op, recomputed
from torchfeat.histograms.axes import Axes


class Scheme(Protocol):
    """How values vote. It holds no tensors: those are its tables, of which the first is each channel's range."""

    @property
    def axes(self) -> Axes:
        """The layout of the bins."""

    @property
    def dtype(self) -> torch.dtype:
        """The type in which values are compared with the bins."""

    @property
    def drop(self) -> bool:
        """Whether values outside the range are left out."""

    @property
    def bins_reached(self) -> int:
        """The number of bins for which a value votes along one axis."""

    @property
    def is_piecewise_linear(self) -> bool:
        """Whether each value gives its whole vote to one bin, or splits it linearly between two."""

    def votes(self, values: Tensor, *tables: Any) -> tuple[Tensor, Tensor]:
        """Return the slots `(B, groups, V, N)` for which each sample votes, and its shares in them."""


class Binning:
    """A scheme with its tables, set up for the channels of one call."""

    def __init__(self, scheme: Scheme, *tables: Tensor | None) -> None:
        self.scheme, self.tables, self.axes, self.dtype = scheme, tables, scheme.axes, scheme.dtype

    def count(self, values: Tensor, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        """Return the sums `(B, size)` of the votes, moved by `shifts` `(N,)` and times `weights` `(B, N)`."""
        return _count(values, shifts, weights, *self.tables, scheme=self.scheme, size=size)

    def read(self, values: Tensor, entries: Tensor) -> Tensor:
        """Return the mean `(B, N)` of the `entries` `(B, slots)` for which each sample votes."""
        return _read(values, entries, *self.tables, scheme=self.scheme)


def sum_over_samples(
    function: Callable[..., Tensor], *tensors: Any, whole: Any, floats: int, min_length: int
) -> Tensor:
    """Add up `function(*piece, *whole)` over pieces of `tensors` along their last axis, at `floats` for each sample."""
    pieces = chunks(*tensors, floats_each=floats * tensors[0].shape[0], dim=-1, min_length=min_length)
    return functools.reduce(torch.add, (recomputed(function, *piece, *whole) for piece in pieces))


def _floats_per_sample(scheme: Scheme) -> int:
    channels, group = len(scheme.axes.bins), scheme.axes.group
    return 6 * (channels + channels // group * scheme.bins_reached**group)


def _is_piecewise_linear(*_: Any, scheme: Scheme, **__: Any) -> bool:
    return scheme.is_piecewise_linear


@op(
    cost=5,
    cpu=Kernel("counting_kernels.count", when=_is_piecewise_linear),
    adjoint=Kernel("counting_kernels.slopes", when=_is_piecewise_linear),
)
def _count(
    values: Tensor, shifts: Tensor | None, weights: Tensor | None, *tables: Any, scheme: Scheme, size: int
) -> Tensor:
    def tally(values: Tensor, shifts: Tensor | None, weights: Tensor | None, *tables: Any) -> Tensor:
        slots, shares = scheme.votes(values, *tables)
        slots = slots if shifts is None else slots + shifts
        shares = shares if weights is None else shares * weights[:, None, None]
        sums = torch.zeros(slots.shape[0], size + 1, dtype=torch.float64, device=slots.device)
        slots = slots.clamp(max=size) if scheme.drop else slots
        return sums.scatter_add(1, slots.flatten(1), shares.double().expand(slots.shape).flatten(1))[:, :size]

    def of_images(values: Tensor, weights: Tensor | None) -> Tensor:
        return sum_over_samples(tally, values, shifts, weights, whole=tables, floats=floats, min_length=size // 4)

    floats = _floats_per_sample(scheme)
    return map_chunks(of_images, values, weights, floats_each=floats * values.shape[2] + 2 * size)


@op(cost=5, cpu=Kernel("counting_kernels.read", when=_is_piecewise_linear))
def _read(values: Tensor, entries: Tensor, *tables: Any, scheme: Scheme) -> Tensor:
    def average(values: Tensor, padded: Tensor, *tables: Any) -> Tensor:
        slots, shares = scheme.votes(values, *tables)
        found = padded.gather(1, slots.clamp(max=entries.shape[1]).flatten(1)).view(slots.shape)
        return (found * shares).sum((1, 2))

    def of_images(values: Tensor, entries: Tensor) -> Tensor:
        padded, pieces = F.pad(entries, (0, 1)), chunks(values, floats_each=floats * values.shape[0], dim=-1)
        return torch.cat([recomputed(average, piece, padded, *tables) for (piece,) in pieces], 1)

    floats = _floats_per_sample(scheme)
    return map_chunks(of_images, values, entries, floats_each=floats * values.shape[2] + entries.shape[1])
