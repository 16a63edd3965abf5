"""How the CPU kernel finds the slots of values: among knots, among edges, or for bytes by arithmetic alone."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat.histograms.axes import columns
from torchfeat.histograms.binning import Scheme
from torchfeat.histograms.hard import Hard, HardVotes
from torchfeat.histograms.places import wrapped

_POINT = 20
"""The binary places of the line that takes a byte to its bin."""


class Rules(NamedTuple):
    """The arguments that follow the values in the kernel."""

    axes: tuple[int, ...]
    """(0, 1, ...) for a group. Its length is part of the type, so the kernel's loops over corners unroll."""
    numbers: Tensor
    """For each channel its bins, stride and start. With `knots`, whether it is circular follows. Without, what a value
    outside adds to the slot follows, and the slope, intercept and binary places of a line from a byte, or from a place
    among the `edges`, to its place."""
    edges: Tensor | None = None
    knots: Tensor | None = None


def for_kernel(values: Tensor, limits: Tensor, *tables: Any, scheme: Scheme) -> tuple[Tensor, Rules]:
    """Return the values as the kernel takes them, and its rules for them."""
    axes = tuple(range(scheme.axes.group))
    if not isinstance(scheme, HardVotes):
        knots = tables[0]
        return wrapped(values, knots[:, :1], limits, scheme), Rules(axes, _linear_rules(scheme), knots=knots)
    if values.dtype == torch.uint8 and (rules := _byte_rules(scheme, *map(tuple, limits.tolist()))) is not None:
        return values, Rules(axes, rules)
    return wrapped(values, None, limits, scheme), Rules(axes, _float_rules(scheme), edges=tables[0])


@constant
def _linear_rules(scheme: Scheme) -> Tensor:
    layout = columns(*scheme.axes, torch.device("cpu"))
    return torch.cat([layout.bins, layout.stride, layout.start, layout.circular], 1)


def _hard_rules(scheme: HardVotes, *line: Tensor | int) -> Tensor:
    layout = columns(*scheme.axes, torch.device("cpu"))
    numbers = layout.bins, layout.stride, layout.start, scheme.outside(layout), *map(torch.as_tensor, line)
    return torch.cat(torch.broadcast_tensors(*numbers), 1).int()


@constant
def _float_rules(scheme: HardVotes) -> Tensor:
    return _hard_rules(scheme, 1, 0, 0)


@constant
def _byte_rules(scheme: HardVotes, *ranges: tuple[float, ...]) -> Tensor | None:
    """Return rules with a fixed-point line that gives every byte its slot, if there is one."""
    limits, layout = torch.tensor(ranges, dtype=torch.float64), columns(*scheme.axes, torch.device("cpu"))
    slots_of_bytes, (low, high) = Hard(scheme, limits).slots_of_bytes, limits.split(1, 1)
    gain = layout.bins / (high - low) * 2**_POINT
    slope, intercept = (gain / 255).round().int(), (2**_POINT - low * gain).round().int()
    for nudge in (0, 256, -256):  # For bytes that lie on an edge.
        places = (torch.arange(256, dtype=torch.int32) * slope + (intercept + nudge)) >> _POINT
        if scheme.slots_at(places.long()).equal(slots_of_bytes):
            return _hard_rules(scheme, slope, intercept + nudge, _POINT)
    return None
