"""Image gradients, and their magnitude and direction.

x grows to the right and y downwards, so angles turn clockwise on the screen, from 0 along +x. Derivatives are taken
by slices: a convolution would run in TF32 on a GPU, and lose small differences.
"""

import math

import torch
from torch import Tensor

from torchfeat.core.fusion import backward_by, materialize
from torchfeat.core.numerics import safe_sqrt

_FLAT = 1e-9
"""A gradient below this has no magnitude. It is far under one step of a 16-bit image."""

_ARCTANGENT = (0.273234301, -0.150965915, 0.101145711, -0.0670002327, 0.0337369473, -0.00848298696)
"""The minimax q of (4 / pi) atan(r) = r + r (1 - r^2) q(r^2) on [0, 1]: exact at both ends, within 3e-7 radians."""


def central_gradient(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return (d/dx, d/dy) over the last two axes: central differences inside, and one-sided ones on the border."""
    height, width = images.shape[-2:]
    return _difference(images, -1) * _gain(width, images), _difference(images, -2) * _gain(height, images)[:, None]


def _gain(size: int, like: Tensor) -> Tensor:
    position = torch.arange(size, device=like.device)
    return materialize(torch.where((position == 0) | (position == size - 1), 1.0, 0.5).to(like.dtype))


def _next_minus_previous(x: Tensor, dim: int, continued: float) -> Tensor:
    size = x.shape[dim]
    extended = materialize(torch.cat([continued * x.narrow(dim, 0, 1), x, continued * x.narrow(dim, size - 1, 1)], dim))
    return extended.narrow(dim, 2, size) - extended.narrow(dim, 0, size)


def _difference_adjoint(gradient: Tensor, x: Tensor, dim: int) -> Tensor:
    return -_next_minus_previous(materialize(gradient), dim, -1.0)


@backward_by(_difference_adjoint)
def _difference(x: Tensor, dim: int) -> Tensor:
    return _next_minus_previous(x, dim, 1.0)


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
    return safe_sqrt(dx * dx + dy * dy, _FLAT**2), turns
