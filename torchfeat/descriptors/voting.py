"""From pixels to pooled orientation votes, in one operation. `cells` states the conventions."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import backward_by, is_plain, materialize, op
from torchfeat.descriptors.orientation import hard_votes, orientation_bin, orientation_votes
from torchfeat.descriptors.strips import pool_strips
from torchfeat.filters.gradient import border_gains, differences, length, polar, strongest
from torchfeat.filters.smoothing import blur, smooth

_DARK = 2.0**-16
"""Just below the first step of a 16-bit image."""


@op("b _ h w, y, x -> b _ _ y x", typical={"b": 3, "h": 9000, "w": 9600, "y": 30, "x": 33}, cost=25)
def pooled_votes(
    images: Tensor,
    rows: Tensor,
    columns: Tensor,
    *,
    pixels: tuple[Any, ...],
    gradient: str,
    votes: tuple[Any, ...],
    layouts: tuple[Any, ...],
) -> Tensor:
    """Return `(B, channels, cells * bins, len(rows), len(columns))`, where both hold the pixels' unit."""
    (color, intensity, taps), (_, step_down, down), (_, step_across, across) = pixels, *layouts
    dx, dy = _gradients(_intensities(images, intensity, taps), gradient)
    dx, dy = strongest(dx, dy) if color == "strongest" else (dx, dy)
    dx, dy = [_fitted(each, (rows.shape[0], columns.shape[0]), layouts) for each in (dx, dy)]
    pooled = pool_strips(_votes(dx, dy, rows[0], *votes), down, step_down, 2, 2)
    return pool_strips(pooled.transpose(3, 4), across, step_across, 5, 3).flatten(2, 4)


def _intensities(values: Tensor, intensity: str, taps: tuple[float, ...]) -> Tensor:
    if intensity == "log":
        values = (values.relu() + 1 / 255).log()
    elif intensity == "sqrt":  # A straight line through zero, where the root's slope has no bound.
        values = _exact_root(values.abs().clamp(min=_DARK)) * (values * (1 / _DARK)).clamp(-1, 1)
    return blur(values, taps, "replicate") if taps else values


def _root_by_numpy(values: Tensor) -> Tensor | None:
    """Torch's uncompiled root may be one digit off on a CPU."""
    return torch.from_numpy(np.sqrt(values.detach().numpy())) if values.is_cpu and is_plain(values) else None


@op(eager=_root_by_numpy)
def _exact_root(values: Tensor) -> Tensor:
    """Return the correctly rounded root, on which ties depend."""
    return values.sqrt()


def _gradients(values: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    dx, dy = differences(values, inside=1.0, border=0.0)
    if kind == "sobel":
        return smooth(dx, (1, 2, 1), -2, "reflect"), smooth(dy, (1, 2, 1), -1, "reflect")
    if kind == "interior":
        height, width = values.shape[2:]
        return dx * border_gains(height, 1.0, 0.0, dx)[:, None], dy * border_gains(width, 1.0, 0.0, dy)
    return dx, dy


def _fitted(x: Tensor, counts: tuple[int, int], layouts: tuple[Any, ...]) -> Tensor:
    """Cut out, or fill with zeros, the whole strips that the outputs cover."""
    for dim, count, (first, step, kernels) in zip((2, 3), counts, layouts, strict=True):
        size = len(kernels[0])
        if first or not any([kernel[-1] for kernel in kernels]):  # noqa: C419
            # Stored, or the compiler would repeat all steps before under a mask, once for each use.
            x = materialize(F.pad(x, [0, 0] * (3 - dim) + [-first, size]))
        x = _first(x, dim, (count - 1) * step + size)
    return x


def _first_adjoint(gradient: Tensor, x: Tensor, dim: int, count: int) -> Tensor:
    # Autograd's own would be compiled for either all of the axis or a part, and not for both.
    return F.pad(materialize(gradient) if dim == 3 else gradient, [0, 0] * (3 - dim) + [0, x.shape[dim] - count])


@backward_by(_first_adjoint)
def _first(x: Tensor, dim: int, count: int) -> Tensor:
    return x.narrow(dim, 0, count)


def _votes(
    dx: Tensor, dy: Tensor, gain: Tensor, bins: int, signed: bool, interpolate: bool, centered: bool, swapped: bool
) -> Tensor:
    dx, dy = (dy, dx) if swapped else (dx, dy)
    if not interpolate:
        chosen = orientation_bin(dx.detach(), dy.detach(), bins, signed=signed, centered=centered)
        return hard_votes(materialize(length(dx, dy) * gain), materialize(chosen), bins)
    magnitude, turns = polar(dx, dy)
    turns = turns * (1 if signed else 2) - (0 if centered else 0.5 / bins)
    return orientation_votes(materialize(magnitude * gain), materialize(turns - turns.detach().floor()), bins)
