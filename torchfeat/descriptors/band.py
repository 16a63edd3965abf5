"""Banded linear maps along one axis: pooling pixels into cells, and gathering cells into windows.

The transpose of a band is a band. So the backward pass gathers, as the forward pass does, where autograd's own would
scatter one number at a time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat.core.fusion import backward_by, materialize


class Band(NamedTuple):
    """The map `out[i] = sum over t of weight[i, t] * x[source[i, t]]`, and its transpose in the same form.

    `i` may stand for several axes. The transpose addresses them as one.
    """

    source: Tensor
    weight: Tensor
    transposed_source: Tensor
    transposed_weight: Tensor

    def apply(self, x: Tensor, dim: int) -> Tensor:
        """Replace axis `dim` of `x` by the axes of `i`."""
        return _gather(x, *self, dim)


def triangle_band(size: int, count: int, *, origin: int, spacing: int, radius: int, device: torch.device) -> Band:
    """Sum `size` pixels into `count` cells, centred on `origin + spacing * i`, with weights `radius - distance`.

    The border pixels continue for ever, which adds the weight of all that lies beyond to their own.
    """

    def weight(cell: Tensor, pixel: Tensor) -> Tensor:
        def beyond(distance: Tensor) -> Tensor:
            overhang = (radius - 1 - distance).clamp(min=0)
            return overhang * (overhang + 1) // 2

        center = origin + spacing * cell
        total = (radius - (pixel - center).abs()).clamp(min=0)
        total = total + (pixel == 0) * beyond(center) + (pixel == size - 1) * beyond(size - 1 - center)
        return (total * ((pixel >= 0) & (pixel < size) & (cell >= 0) & (cell < count))).float()

    cells, pixels = _column(count, device), _column(size, device)
    pixels_of = origin + spacing * cells + _column(2 * radius - 1, device).T - (radius - 1)
    cells_of = (pixels - origin - radius) // spacing + 1 + _column((2 * radius - 2) // spacing + 1, device).T
    return Band(
        pixels_of.clamp(0, size - 1), weight(cells, pixels_of), cells_of.clamp(0, count - 1), weight(cells_of, pixels)
    )


def window_band(size: int, count: int, *, stride: int, dilation: int, weights: Tensor) -> Band:
    """Cut `size` cells into `count` windows, where place j of window i is `weights[j] * x[stride * i + dilation * j]`.

    `stride` and `dilation` must have no common factor. Then one place in each run of `stride` can fall on a given cell.
    """
    length, device = len(weights), weights.device
    cells, places = _column(size, device), _column(length, device)
    source = stride * _column(count, device)[:, None] + dilation * places
    first = (((cells - dilation * places.T) % stride == 0).cumsum(1) == 0).sum(1, keepdim=True)
    places_of = first + stride * _column(-(-length // stride), device).T
    windows_of = (cells - dilation * places_of) // stride
    inside = (places_of < length) & (windows_of >= 0) & (windows_of < count)
    return Band(
        source,
        weights[places].repeat(count, 1, 1),
        (windows_of * length + places_of) * inside,
        weights[places_of * inside] * inside,
    )


def _column(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device)[:, None]


def _transposed_gather(gradient: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    source, weight, transposed_source, transposed_weight, dim = arguments
    gradient = materialize(gradient) if source.ndim > 2 else gradient
    flat = gradient.flatten(dim, dim + source.ndim - 2)
    return _gather(flat, transposed_source, transposed_weight, source, weight, dim)


@backward_by(_transposed_gather)
def _gather(x: Tensor, source: Tensor, weight: Tensor, _source: Tensor, _weight: Tensor, dim: int) -> Tensor:
    def tap(t: int) -> tuple[Tensor, Tensor]:
        values = x.index_select(dim, source[..., t].flatten()).unflatten(dim, source.shape[:-1])
        return values, weight[(..., t) + (None,) * (x.ndim - dim - 1)]

    total = torch.mul(*tap(0))
    for t in range(1, source.shape[-1]):
        total = total.addcmul(*tap(t))
    return total
