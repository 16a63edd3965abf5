"""Hard votes, with the edges of NumPy's histograms to the last digit."""

import functools

import torch
from torch import Tensor

from torchfeat.histograms.axes import MAX_SLOTS, Axes, Columns
from torchfeat.histograms.binning import Binning, Rules
from torchfeat.histograms.places import locate, look_up

_POINT = 20
"""The binary places of the line that takes a byte to its bin."""


class Hard(Binning):
    """Each sample votes for the one bin that holds it. NaN belongs in none, and makes its image's sums NaN."""

    def __init__(self, axes: Axes, limits: Tensor, dtype: torch.dtype, drop: bool) -> None:
        super().__init__(axes, limits, dtype, drop, 1)
        self._edges = _edges(limits, self.layout, max(axes.bins), dtype)
        self._outside = ~self.layout.circular * (MAX_SLOTS * drop)
        """What a value outside the range adds to its slot. A dropped one is then past all slots."""
        self._slots = self._slots_at(torch.arange(max(axes.bins) + 2, device=limits.device))
        ramp = torch.arange(256, device=limits.device).to(torch.uint8).expand(1, len(axes.bins), -1)
        self._slots_of_bytes = self._slots_at(locate(self._wrapped(ramp, self.low), self._edges)[0])

    def count(self, values: Tensor, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        sums = super().count(values.detach(), shifts, weights, size)
        return sums * _poison(values, (1, 2))[:, 0] if values.is_floating_point() and values.shape[2] else sums

    def read(self, values: Tensor, tables: Tensor) -> Tensor:
        found = super().read(values.detach(), tables)
        return found * _poison(values, (1,))[:, 0] if values.is_floating_point() else found

    def _for_kernel(self, values: Tensor) -> tuple[Tensor, Rules]:
        axes = tuple(range(self.axes.group))
        if values.dtype == torch.uint8 and self._byte_rules is not None:
            return values, Rules(axes, self._byte_rules)
        return self._wrapped(values, self.low), Rules(axes, self._float_rules, edges=self._edges)

    def _votes(self, values: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
        if values.dtype == torch.uint8:
            parts = look_up(self._slots_of_bytes, values.long())
        else:
            parts = look_up(self._slots, locate(self._wrapped(values, self.low), self._edges))
        return parts.unflatten(1, (-1, self.axes.group)).sum(2, keepdim=True), torch.ones(1, device=values.device)

    def _slots_at(self, places: Tensor) -> Tensor:
        """Return each channel's part of the slot, for values that have reached this many of its edges."""
        nearest = (places - 1).clamp(min=0).minimum(self.layout.bins - 1)
        return nearest * self.layout.stride + self.layout.start + self._outside * (nearest != places - 1)

    def _rules(self, *line: Tensor | int) -> Tensor:
        numbers = self.layout.bins, self.layout.stride, self.layout.start, self._outside, *map(torch.as_tensor, line)
        return torch.cat(torch.broadcast_tensors(*numbers), 1).int()

    @functools.cached_property
    def _float_rules(self) -> Tensor:
        return self._rules(1, 0, 0)

    @functools.cached_property
    def _byte_rules(self) -> Tensor | None:
        """Return rules with a fixed-point line that gives every byte its slot, if there is one."""
        gain = self.layout.bins / (self.high - self.low).double() * 2**_POINT
        slope, intercept = (gain / 255).round().int(), (2**_POINT - self.low * gain).round().int()
        for nudge in (0, 256, -256):  # For bytes that lie on an edge.
            places = (torch.arange(256, dtype=torch.int32) * slope + (intercept + nudge)) >> _POINT
            if self._slots_at(places.long()).equal(self._slots_of_bytes):
                return self._rules(slope, intercept + nudge, _POINT)
        return None


def _edges(limits: Tensor, layout: Columns, most: int, dtype: torch.dtype) -> Tensor:
    """Return the edges `(C, most + 1)` of NumPy's histograms, as the least numbers of `dtype` that lie past them."""
    low, high = limits.double().split(1, 1)
    index = torch.arange(most + 1, device=limits.device)
    exact = torch.where(index < layout.bins, index * ((high - low) / layout.bins) + low, high)
    edges = exact.to(dtype)
    is_short = torch.where(index < layout.bins, edges < exact, edges <= exact)  # The top edge belongs to the last bin.
    return torch.where(is_short, edges.nextafter(torch.full_like(edges, torch.inf)), edges)


def _poison(values: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Return NaN where there is one along `dims`, and 1 elsewhere."""
    return values.detach().amax(dims, keepdim=True).clamp(1, 1)
