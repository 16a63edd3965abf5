"""Poses `(..., P)` of one or several parameters, any of which may be an angle with a period."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat.core.checks import check_float
from torchfeat.core.numerics import TINY

Periods = float | tuple[float | None, ...] | None
"""One for each parameter, or one for all. None is for a parameter that does not come round."""

_ROUNDING = 1e-5
"""As a share of a parameter's range."""


def check_periods(periods: object) -> Periods:
    """Return `periods`, with a tuple in place of any other sequence."""
    if isinstance(periods, Sequence) and not isinstance(periods, str):
        return tuple(None if each is None else check_float("each period", each) for each in periods)
    return None if periods is None else check_float("periods, unless a list or None,", periods)


def each_period(periods: Periods, count: int) -> tuple[float | None, ...]:
    """Return the period of each of `count` parameters."""
    if not isinstance(periods, tuple):
        return (periods,) * count
    if len(periods) != count:
        raise ValueError(f"periods has {len(periods)} entries, but the poses have {count}; give one for each")
    return periods


def unroll(poses: Tensor, periods: Periods) -> Tensor:
    """Replace each angle by its cosine and sine."""
    if periods is None:
        return poses
    columns: list[Tensor] = []
    for value, period in zip(poses.unbind(-1), each_period(periods, poses.shape[-1]), strict=True):
        angle = value * (math.tau / (period or 1))
        columns += [angle.cos(), angle.sin()] if period else [value]
    return torch.stack(columns, -1)


def roll(unrolled: Tensor, periods: Periods) -> Tensor:
    """Undo `unroll`, for pairs of any length. Angles lie from 0 up to their period."""
    if periods is None:
        return unrolled
    columns, poses = iter(unrolled.unbind(-1)), []
    for period in periods if isinstance(periods, tuple) else each_period(periods, unrolled.shape[-1] // 2):
        value = next(columns)
        if period:
            sine = next(columns)
            value = sine.atan2(value.where(value.square() + sine.square() > TINY, 1.0)) * (period / math.tau)
        poses.append(value)
    return wrap(torch.stack(poses, -1), periods)


def wrap(poses: Tensor, periods: Periods) -> Tensor:
    """Bring each angle into the range from 0 up to its period."""
    pairs = zip(poses.unbind(-1), each_period(periods, poses.shape[-1]), strict=True)
    # Twice, since a tiny negative angle rounds to the period itself.
    return torch.stack([value % period % period if period else value for value, period in pairs], -1)


def merged(poses: Tensor, periods: Periods) -> Tensor:
    """Wrap poses `(N, P)`, and give one value to those that differ by rounding only, as 0 and 2 pi do in float32."""
    columns = []
    for values, period in zip(wrap(poses, periods).T, each_period(periods, poses.shape[1]), strict=True):
        rounding = _ROUNDING * (period or values.max() - values.min())
        ordered, order = (values.where(values < period - rounding, 0.0) if period else values).sort()
        is_new = ordered.diff(prepend=ordered[:1] - math.inf) > rounding
        columns.append(ordered[is_new][is_new.cumsum(0) - 1][order.argsort()])
    return torch.stack(columns, 1)


def errors(found: Tensor, true: Tensor, periods: Periods) -> Tensor:
    """Return how far apart two poses are in each parameter, the shorter way round."""
    return wrap(found - true, periods).abs().minimum(wrap(true - found, periods).abs())
