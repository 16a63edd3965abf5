"""Banded linear maps along one axis: pooling pixels into cells, and gathering cells into windows.

The transpose of a band is a band. So the backward pass gathers, as the forward pass does, where autograd's own would
scatter one number at a time. Weights come as tables, which also give the sizes. Indices are arithmetic, which the
compiler lifts out of its inner loops.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torchfeat._runtime import backward_by, materialize, op


def triangle_weights(
    size: int, count: int, *, origin: int, spacing: int, radius: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the tables with which `pool` gives pixels the weight `radius - distance` in each of `count` cells.

    Cell i is centred on pixel `origin + spacing * i`. The border pixels continue for ever, which adds the weight of all
    that lies beyond to their own.
    """

    def weight(cell: Tensor, pixel: Tensor) -> Tensor:
        def beyond(distance: Tensor) -> Tensor:
            overhang = (radius - 1 - distance).clamp(min=0)
            return overhang * (overhang + 1) // 2

        center = origin + spacing * cell
        total = (radius - (pixel - center).abs()).clamp(min=0)
        total = total + (pixel == 0) * beyond(center) + (pixel == size - 1) * beyond(size - 1 - center)
        return (total * ((pixel >= 0) & (pixel < size) & (cell >= 0) & (cell < count))).float()

    first, taps = origin - radius + 1, 2 * radius - 1
    cells, pixels = torch.arange(count, device=device)[:, None], torch.arange(size, device=device)[:, None]
    pixels_of = first + spacing * cells + torch.arange(taps, device=device)
    cells_of = (pixels - first) // spacing - torch.arange(-(-taps // spacing), device=device)
    return weight(cells, pixels_of), weight(cells_of, pixels)


def _unpool(gradient: Tensor, x: Tensor, _: Tensor, transposed: Tensor, dim: int, first: int, spacing: int) -> Tensor:
    last = (torch.arange(x.shape[dim], device=x.device) - first) // spacing
    return _weighted_sum(gradient, dim, [last - tap for tap in range(transposed.shape[1])], transposed)


@backward_by(_unpool)
def pool(x: Tensor, weights: Tensor, transposed: Tensor, dim: int, first: int, spacing: int) -> Tensor:
    """Return `out[i] = sum over t of weights[i, t] * x[first + spacing * i + t]` along `dim`.

    `transposed[p, t]` is the weight of position p in the t-th cell back from the last one that begins by p.
    """
    starts = first + spacing * torch.arange(weights.shape[0], device=x.device)
    return _weighted_sum(x, dim, [starts + tap for tap in range(weights.shape[1])], weights)


def window_tables(size: int, count: int, *, stride: int, dilation: int, weights: Tensor) -> tuple[Tensor, ...]:
    """Return the tables with which `windows` cuts `size` cells into `count` windows, with a weight for each place.

    `stride` and `dilation` must have no common factor. Then one place in each run of `stride` can fall on a given cell.
    """
    length, device = len(weights), weights.device
    cells, places = torch.arange(size, device=device)[:, None], torch.arange(length, device=device)
    first = (((cells - dilation * places) % stride == 0).cumsum(1) == 0).sum(1, keepdim=True)
    places_of = first + stride * places[: -(-length // stride)]
    windows_of = (cells - dilation * places_of) // stride
    inside = (places_of < length) & (windows_of >= 0) & (windows_of < count)
    return weights.repeat(count, 1), (windows_of * length + places_of) * inside, weights[places_of * inside] * inside


def _unwindow(
    gradient: Tensor, x: Tensor, _: Tensor, sources: Tensor, transposed: Tensor, dim: int, *__: int
) -> Tensor:
    return _weighted_sum(materialize(gradient).flatten(dim, dim + 1), dim, sources.unbind(1), transposed)


@backward_by(_unwindow)
def windows(
    x: Tensor, weights: Tensor, sources: Tensor, transposed: Tensor, dim: int, stride: int, dilation: int
) -> Tensor:
    """Replace axis `dim` by two, with `out[i, j] = weights[i, j] * x[stride * i + dilation * j]`."""
    count, length = weights.shape
    cells = stride * torch.arange(count, device=x.device)[:, None] + dilation * torch.arange(length, device=x.device)
    return _select(x, cells, dim=dim) * weights[(..., *[None] * (x.ndim - dim - 1))]


def _weighted_sum(x: Tensor, dim: int, indices: Iterable[Tensor], weights: Tensor) -> Tensor:
    """Add up a tap for each column of `weights`. An index beyond either end must have weight 0."""
    columns = weights.T[(..., *[None] * (x.ndim - dim - 1))]
    total = None
    for tap, index in enumerate(indices):
        values = _select(x, index.clamp(0, x.shape[dim] - 1), dim=dim)
        total = values * columns[tap] if total is None else total.addcmul(values, columns[tap])
    assert total is not None
    return total


def _by_index_select(x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    return x.index_select(dim, index.flatten()).unflatten(dim, index.shape)


@op(eager=_by_index_select)
def _select(x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    before: list[Any] = [slice(None)] * dim
    return x[*before, index]
