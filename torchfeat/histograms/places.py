"""Where values `(B, C, N)` lie along their axes. Tables have a row for each channel."""

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, op
from torchfeat.core.layout import to_float
from torchfeat.histograms.axes import columns
from torchfeat.histograms.binning import Scheme


def locate(values: Tensor, edges: Tensor) -> Tensor:
    """Return how many of its channel's sorted `edges` `(C, K)` each value has reached."""
    return _locate(values.detach(), edges.detach())


@op(cost=10, cpu=Kernel("counting_kernels.locate"))
def _locate(values: Tensor, edges: Tensor) -> Tensor:
    return torch.searchsorted(edges.expand(values.shape[0], -1, -1).contiguous(), values.contiguous(), right=True)


def look_up(table: Tensor, places: Tensor) -> Tensor:
    """Return `table[c, places[b, c, ...]]`."""
    return table.expand(places.shape[0], -1, -1).gather(2, places.flatten(2)).view(places.shape)


def wrapped(values: Tensor, first: Tensor | None, limits: Tensor, scheme: Scheme) -> Tensor:
    """Return values in the scheme's type, with those of circular channels brought into one period from `first`.

    That defaults to the start of the range. Values that lie in the period already keep every digit.
    """
    values = to_float(values, scheme.dtype)
    if not any(scheme.axes.circular):
        return values
    low, high = limits.to(scheme.dtype).split(1, 1)
    turns = ((values - (low if first is None else first)) / (high - low)).detach().floor()
    return values - torch.where(columns(*scheme.axes, values.device).circular, turns, 0) * (high - low)
