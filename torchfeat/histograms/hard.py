"""Hard votes, with the edges of NumPy's histograms to the last digit."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat.histograms.axes import MAX_SLOTS, Axes, Columns, columns
from torchfeat.histograms.binning import Binning
from torchfeat.histograms.places import locate, look_up, wrapped


class HardVotes(NamedTuple):
    """Each sample votes for the one bin that holds it. This is a `binning.Scheme`, for the tables of `Hard`."""

    axes: Axes
    dtype: torch.dtype
    drop: bool
    bins_reached: int = 1
    is_piecewise_linear: bool = True

    def votes(self, values: Tensor, *tables: Any) -> tuple[Tensor, Tensor]:
        limits, edges, slots, slots_of_bytes = tables
        if values.dtype == torch.uint8:
            parts = look_up(slots_of_bytes, values.long())
        else:
            parts = look_up(slots, locate(wrapped(values, None, limits, self), edges))
        return parts.unflatten(1, (-1, self.axes.group)).sum(2, keepdim=True), torch.ones(1, device=values.device)

    def outside(self, layout: Columns) -> Tensor:
        """Return what a value outside the range adds to its slot. A dropped one is then past all slots."""
        return ~layout.circular * (MAX_SLOTS * self.drop)

    def slots_at(self, places: Tensor) -> Tensor:
        """Return each channel's part of the slot, for values that have reached this many of its edges."""
        layout = columns(*self.axes, places.device)
        nearest = (places - 1).clamp(min=0).minimum(layout.bins - 1)
        return nearest * layout.stride + layout.start + self.outside(layout) * (nearest != places - 1)


class Hard(Binning):
    """Hard votes within `limits` `(C, 2)`. NaN belongs in no bin, and makes its image's sums NaN."""

    def __init__(self, scheme: HardVotes, limits: Tensor) -> None:
        axes, device = scheme.axes, limits.device
        edges = _edges(limits, columns(*axes, device), max(axes.bins), scheme.dtype)
        ramp = wrapped(
            torch.arange(256, device=device).to(torch.uint8).expand(1, len(axes.bins), -1), None, limits, scheme
        )
        self.slots_of_bytes = scheme.slots_at(torch.searchsorted(edges, ramp[0].contiguous(), right=True))
        slots = scheme.slots_at(torch.arange(max(axes.bins) + 2, device=device))
        super().__init__(scheme, limits, edges, slots, self.slots_of_bytes)

    def count(self, values: Tensor, shifts: Tensor | None, weights: Tensor | None, size: int) -> Tensor:
        sums = super().count(values.detach(), shifts, weights, size)
        return sums * _poison(values, (1, 2))[:, 0] if values.is_floating_point() and values.shape[2] else sums

    def read(self, values: Tensor, entries: Tensor) -> Tensor:
        found = super().read(values.detach(), entries)
        return found * _poison(values, (1,))[:, 0] if values.is_floating_point() else found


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
