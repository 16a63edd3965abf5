"""A kernel, set up for the channels of one call: values `(B, C, N)` to votes, and votes to sums.

Votes exist for one cache-sized piece at a time, in the backward pass too. Sums are float64, since a count in float32
stalls at 2^24.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.chunks import chunk_length, empty, map_chunks
from torchfeat.core.fusion import expecting, kernels, recomputed, with_adjoint
from torchfeat.core.layout import to_float
from torchfeat.histograms.axes import Axes, columns
from torchfeat.histograms.places import KERNELS, wrap

_LANES = 8
"""Successive pixels often share a bin. In the kernel each counts in its own copy, and need not wait for the last."""


class Rules(NamedTuple):
    """How the CPU kernel finds the slots of values: among `knots`, among `edges`, or for bytes by `numbers` alone."""

    axes: tuple[int, ...]
    """(0, 1, ...) for a group. Its length is part of the type, so the kernel's loops over corners unroll."""
    numbers: Tensor
    """For each channel its bins, stride and start. With `knots`, whether it is circular follows. Without, what a value
    outside adds to the slot follows, and the slope, intercept and binary places of a line from a byte, or from a place
    among the `edges`, to its place."""
    edges: Tensor | None = None
    knots: Tensor | None = None


class Binning:
    """What all kernels share. `limits` `(C, 2)` are the ranges, and `drop` leaves out what lies beyond them."""

    def __init__(self, axes: Axes, limits: Tensor, dtype: torch.dtype, drop: bool, votes_each: int) -> None:
        self.axes, self.dtype, self.drop = axes, dtype, drop
        self.layout = columns(axes.bins, axes.circular, axes.group, limits.device)
        self.low, self.high = limits.to(dtype).split(1, 1)
        self._floats_a_sample = 6 * (len(axes.bins) + len(axes.bins) // axes.group * votes_each**axes.group)
        self._has_kernel = True
        self._state: tuple[Tensor, ...] = ()
        """The tensors that `_votes` takes after the values, and may be differentiated in."""

    def count(self, values: Tensor, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        """Return the sums `(B, size)` of the votes, moved by `shifts` `(N,)` and times `weights` `(B, N)`."""
        plain = functools.partial(self._count, shifts=shifts, weights=weights, size=size)
        if not (fast := self._kernels(values.detach(), weights)):
            return plain(values)

        def slopes(values: Tensor, gradient: Tensor) -> Tensor:
            result = empty(values.shape, values, self.dtype)
            self._by_kernel(fast, values, shifts, weights, _as_sums(gradient), slopes=result)
            return result

        return with_adjoint(values, lambda values: self._count_by(fast, values, shifts, weights, size), slopes, plain)

    def _count(self, values: Tensor, *, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        def tally(piece: slice, values: Tensor, *others: Tensor) -> Tensor:
            slots, shares = self._votes(values, *others[len(others) - len(self._state) :])
            slots = slots if shifts is None else slots + shifts[piece]
            shares = shares if weights is None else shares * others[0][:, None, None]
            sums = torch.zeros(slots.shape[0], size + 1, dtype=torch.float64, device=slots.device)
            slots = slots.clamp(max=size) if self.drop else slots
            return sums.scatter_add(1, slots.flatten(1), shares.double().expand(slots.shape).flatten(1))[:, :size]

        def of_images(*tensors: Tensor) -> Tensor:
            return functools.reduce(torch.add, self._in_pieces(tally, tensors, self._state, size // 4))

        tensors = [values] if weights is None else [values, weights]
        return map_chunks(of_images, *tensors, floats_each=self._floats_a_sample * values.shape[2] + 2 * size)

    def read(self, values: Tensor, tables: Tensor) -> Tensor:
        """Return the mean `(B, N)` of the entries of `tables` `(B, slots)` for which each sample votes."""
        if fast := self._kernels(values, tables):
            found = empty(values.shape[::2], tables)
            self._by_kernel(fast, values, None, None, _as_sums(tables), found=found)
            return found

        def of_images(values: Tensor, tables: Tensor) -> Tensor:
            def average(_: slice, values: Tensor, entries: Tensor, *state: Tensor) -> Tensor:
                slots, shares = self._votes(values, *state)
                found = entries.gather(1, slots.clamp(max=tables.shape[1]).flatten(1)).view(slots.shape)
                return (found * shares).sum((1, 2))

            return torch.cat(list(self._in_pieces(average, [values], [F.pad(tables, (0, 1)), *self._state], 1)), 1)

        return map_chunks(
            of_images, values, tables, floats_each=self._floats_a_sample * values.shape[2] + tables.shape[1]
        )

    def _votes(self, values: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slots `(B, groups, V, N)` for which each sample votes, and its shares in them."""
        raise NotImplementedError

    def _in_pieces(
        self, function: Callable[..., Tensor], cut: Sequence[Tensor], whole: Sequence[Tensor], least: int
    ) -> Iterator[Tensor]:
        """Apply `function(piece, *cut, *whole)` to runs of at least `least` positions of the tensors `cut`."""
        count = cut[0].shape[2]
        if torch.compiler.is_compiling() or not count:
            yield function(slice(None), *cut, *whole)
            return
        length = max(least, chunk_length(self._floats_a_sample * len(cut[0]), cut[0].device))
        # One split, since the backward pass of each slice would fill a whole tensor.
        for index, parts in enumerate(zip(*[each.split(length, -1) for each in cut], strict=True)):
            of_piece = functools.partial(function, slice(index * length, (index + 1) * length))
            with expecting(count / length):
                result = recomputed(of_piece, *parts, *whole)
            yield result

    def _kernels(self, values: Tensor, other: Tensor | None) -> Any:
        """Return the CPU kernels if this call should use them."""
        tensors = [values, *self._state] if other is None else [values, other, *self._state]
        work = 0.4 * self._floats_a_sample * values.shape[0] * values.shape[2]
        fast = kernels(KERNELS, *tensors, nanoseconds=work) if self._has_kernel else None
        return fast if fast and values.numel() else None

    def _count_by(self, fast: Any, values: Tensor, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        is_hard = not self._state
        lanes = _LANES if is_hard and 4 * _LANES * size < values.shape[2] else 1
        dtype = torch.int32 if is_hard and weights is None and values.shape[2] < 2**31 else torch.float64
        sums = values.new_zeros(len(values), _parts(values), size + 1, lanes, dtype=dtype)
        self._by_kernel(fast, values, shifts, weights, sums)
        return (sums.sum((1, 3)) if sums.shape[1] * lanes > 1 else sums.flatten(1))[:, :size].double()

    def _by_kernel(
        self, fast: Any, values: Tensor, shifts: Any, weights: Any, sums: Tensor, found: Any = None, slopes: Any = None
    ) -> None:
        values, rules = self._for_kernel(values)
        fast.vote(values.contiguous(), *rules, shifts, weights, _parts(values), sums, found, slopes)

    def _for_kernel(self, values: Tensor) -> tuple[Tensor, Rules]:
        """Return the values as the CPU kernel takes them, and its rules for them."""
        raise NotImplementedError

    def _wrapped(self, values: Tensor, first: Tensor) -> Tensor:
        values, circular = to_float(values, self.dtype), self.layout.circular
        return wrap(values, first, self.high - self.low, circular) if any(self.axes.circular) else values


def _as_sums(tables: Tensor) -> Tensor:
    """Lay out tables `(B, slots)` for the kernel to read. One that serves all images is not repeated."""
    return F.pad(tables[:1] if tables.stride(0) == 0 else tables, (0, 1)).contiguous()[:, None, :, None]


def _parts(values: Tensor) -> int:
    """Return into how many parts the kernel is to cut an image, so that each thread has one."""
    return -(-torch.get_num_threads() // len(values))
