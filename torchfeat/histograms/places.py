"""Where values `(B, C, N)` lie along their axes. Tables have a row for each channel."""

import torch
from torch import Tensor

from torchfeat.core.fusion import kernels

KERNELS = "torchfeat.histograms.counting_kernels"


def locate(values: Tensor, edges: Tensor) -> Tensor:
    """Return how many of its channel's sorted `edges` `(C, K)` each value has reached."""
    values, edges = values.detach(), edges.detach().contiguous()
    if fast := kernels(KERNELS, values, edges, nanoseconds=10 * values.numel()):
        places = torch.empty(values.shape, dtype=torch.int64)
        fast.locate(values.contiguous(), edges, places)
        return places
    return torch.searchsorted(edges.expand(values.shape[0], -1, -1).contiguous(), values.contiguous(), right=True)


def look_up(table: Tensor, places: Tensor) -> Tensor:
    """Return `table[c, places[b, c, ...]]`."""
    return table.expand(places.shape[0], -1, -1).gather(2, places.flatten(2)).view(places.shape)


def wrap(values: Tensor, first: Tensor, period: Tensor, circular: Tensor) -> Tensor:
    """Bring the values of circular channels into one period from `first`. Those that lie there keep every digit."""
    turns = torch.where(circular, ((values - first) / period).detach().floor(), 0)
    return values - turns * period
