"""Filters and their responses. Red is positive and blue negative, and each panel has its own scale."""

import math

from matplotlib.figure import Figure
from torch import Tensor, nn

from torchfeat.filters.bank import FilterBank
from torchfeat.viz.canvas import wrapped

MAX_PANELS = 256


def bank(filters: FilterBank) -> Figure:
    """Show the kernels of a bank, row by row."""
    return _mosaic(filters.weight, 1)


def responses(image: Tensor, filters: nn.Module) -> Figure:
    """Show each channel that a stage such as `FilterBank` or `GaussianDerivatives` makes of an image `(C, H, W)`."""
    return _mosaic(filters(image[None])[0], 2)


def _mosaic(planes: Tensor, inches: float) -> Figure:
    if planes.ndim != 3 or len(planes) > MAX_PANELS:
        raise ValueError(f"expected up to {MAX_PANELS} maps (D, H, W) to draw, got shape {tuple(planes.shape)}")
    columns = 6 if len(planes) > 16 else math.ceil(len(planes) / math.ceil(len(planes) / 5))
    scale = inches / max(planes.shape[1:])
    figure, grid = wrapped(len(planes), columns, max(planes.shape[2] * scale, 0.5), planes.shape[1] * scale + 0.25)
    for index, (axes, plane) in enumerate(zip(grid, planes.detach().cpu().float(), strict=True)):
        limit = plane.abs().max().item() or 1
        axes.imshow(plane.numpy(), "RdBu_r", vmin=-limit, vmax=limit)
        axes.set(xticks=[], yticks=[])
        axes.set_title(str(index), fontsize=8, pad=2)
    return figure
