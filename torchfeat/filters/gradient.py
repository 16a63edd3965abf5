"""Image gradients, and their magnitude and direction.

x grows to the right and y downwards, so angles turn clockwise on the screen, from 0 along +x. Derivatives are taken
by slices: a convolution would run in TF32 on a GPU, and lose small differences.
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import backward_by, materialize, op
from torchfeat.core.numerics import safe_sqrt
from torchfeat.filters.borders import framed, neighbor

_FLAT = 1e-9
"""A gradient below this has no magnitude. It is far under one step of a 16-bit image."""

_ARCTANGENT = (0.273234301, -0.150965915, 0.101145711, -0.0670002327, 0.0337369473, -0.00848298696)
"""The minimax q of (4 / pi) atan(r) = r + r (1 - r^2) q(r^2) on [0, 1]: exact at both ends, within 3e-7 radians."""


def differences(images: Tensor, *, inside: float, border: float) -> tuple[Tensor, Tensor]:
    """Return the next pixel minus the previous one along x and along y, the last two axes, times a gain.

    A `border` pixel stands in for its missing neighbour. So gains of 1/2 and 1 give the derivative everywhere.
    """
    dx, dy = _differences(images)
    height, width = images.shape[-2:]
    return dx * border_gains(width, inside, border, images), dy * border_gains(height, inside, border, images)[:, None]


def border_gains(size: int, inside: float, border: float, like: Tensor) -> Tensor:
    """Return `size` numbers, of which the first and the last are `border`."""
    position = torch.arange(size, device=like.device)
    return materialize(torch.where((position == 0) | (position == size - 1), border, inside).to(like.dtype))


def _extended(x: Tensor, dim: int, sign: float) -> Tensor:
    return materialize(torch.cat([sign * x.narrow(dim, 0, 1), x, sign * x.narrow(dim, x.shape[dim] - 1, 1)], dim))


def _across(extended: Tensor) -> Tensor:
    return extended[..., 2:] - extended[..., :-2]


def _down_by_slices(x: Tensor, *, sign: float) -> Tensor:
    return _across(_extended(x, -2, sign).mT).mT


@op(eager=_down_by_slices)
def _down(x: Tensor, *, sign: float) -> Tensor:
    """Take differences of rows, where `sign` times a border row lies beyond it. Whole rows need no padded copy."""
    row, last = torch.arange(x.shape[-2], device=x.device), x.shape[-2] - 1
    below, above = x[..., (row + 1).clamp(max=last), :], x[..., (row - 1).clamp(min=0), :]
    if sign == 1:
        return below - above
    return below * torch.where(row == last, sign, 1.0)[:, None] - above * torch.where(row == 0, sign, 1.0)[:, None]


def _differences_adjoint(of_dx: Tensor, of_dy: Tensor, images: Tensor) -> Tensor:
    return -_across(_extended(materialize(of_dx), -1, -1.0)) - _down(materialize(of_dy), sign=-1.0)


@backward_by(_differences_adjoint)
def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    extended = _extended(images, -1, 1.0)
    return _across(extended), _down(extended[..., 1:-1], sign=1.0)


def sobel(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return Sobel's dx and dy, which are 8 times the slope. Border pixels continue outwards."""
    around = framed(images, 1, "replicate")
    dx = [neighbor(around, down, 1) - neighbor(around, down, -1) for down in (-1, 0, 1)]
    dy = [neighbor(around, 1, right) - neighbor(around, -1, right) for right in (-1, 0, 1)]
    return materialize((dx[0] + dx[2]).add(dx[1], alpha=2)), materialize((dy[0] + dy[2]).add(dy[1], alpha=2))


def strongest(dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    """Keep at each pixel the channel of `(B, C, H, W)` whose gradient is longest. The first wins a tie."""
    if dx.shape[1] == 1:
        return dx, dy
    xs, ys = dx.split(1, 1), dy.split(1, 1)
    # In float64, lengths that round to the same number tie, as in scikit-image.
    sizes = [x.hypot(y) if dx.dtype == torch.float64 else _energy(x, y) for x, y in zip(xs, ys, strict=True)]
    best_x, best_y, best = xs[0], ys[0], sizes[0]
    for x, y, size in zip(xs[1:], ys[1:], sizes[1:], strict=True):
        longer = size > best
        best_x, best_y, best = torch.where(longer, x, best_x), torch.where(longer, y, best_y), size.maximum(best)
    return materialize(best_x), materialize(best_y)


def _energy(dx: Tensor, dy: Tensor) -> Tensor:
    # `abs` keeps the compiler from fusing a product into the sum, which would break the tie of (a, b) with (b, a).
    return (dx * dx).abs_() + (dy * dy).abs_()


def length(dx: Tensor, dy: Tensor) -> Tensor:
    """Return a gradient's magnitude, with slope 0 at zero."""
    return safe_sqrt(dx * dx + dy * dy, _FLAT**2)


def _polar_adjoint(of_magnitude: Tensor, of_turns: Tensor, dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    squares = dx * dx + dy * dy
    inverse = torch.where(squares > _FLAT**2, squares.rsqrt(), 0.0)
    along, around = of_magnitude * inverse, of_turns * inverse * inverse * (1 / math.tau)
    return along * dx - around * dy, along * dy + around * dx


@backward_by(_polar_adjoint)
def polar(dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    """Return a gradient's magnitude, and its direction in turns, from 0 to 1. Both have finite slopes at zero.

    The arctangent is a polynomial, which compiles to a few vector instructions where `atan2` is a library call.
    """
    # Not `abs` and `minimum`, whose slopes are wrong on the axes and diagonals, where the direction is smooth.
    x_sign, y_sign = 1 - 2 * (dx < 0).to(dx.dtype), 1 - 2 * (dy < 0).to(dy.dtype)
    across, down = dx * x_sign, dy * y_sign
    steep = down > across
    ratio = torch.where(steep, across, down) / torch.where(steep, down, across).clamp(min=_FLAT)
    square = ratio * ratio
    series = square * _ARCTANGENT[-1]
    for coefficient in reversed(_ARCTANGENT[1:-1]):
        series = (series + coefficient) * square
    turns = ratio * (1 + (1 - square) * (series + _ARCTANGENT[0])) * 0.125
    turns = torch.where(steep, 0.25 - turns, turns)
    turns = 0.5 - y_sign * (0.25 + x_sign * (0.25 - turns))
    return length(dx, dy), turns
