"""The least time that a call's bytes and matrix products need on a device."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import seconds
from torchfeat.core.numerics import linear


def floor(call: Callable[[], Any], x: torch.Tensor, *, backward: bool) -> tuple[str, float]:
    """Return which of the two binds, and its time. A backward pass moves as much again, and writes a gradient."""
    with FlopCounterMode(display=False) as counter:
        written = sum(each.nbytes for each in tree_leaves(call()) if isinstance(each, torch.Tensor))
    moved, operations = x.nbytes + written, counter.get_total_flops()
    moved, operations = (2 * moved + x.nbytes, 2 * operations) if backward else (moved, operations)
    a_byte, an_operation = _peaks(x.device)
    return max(("bytes", moved * a_byte), ("products", operations * an_operation), key=lambda each: each[1])


@functools.cache
def _peaks(device: torch.device) -> tuple[float, float]:
    """Return the seconds for a byte in a large copy, and for an operation in a large float32 product."""
    side = 8192 if device.type == "cuda" else 2048
    source, square = torch.rand(16 * side * side, device=device), torch.rand(side, side, device=device)
    target = source.clone()
    copy = min(seconds(lambda: target.copy_(source)) for _ in range(7))
    product = min(seconds(lambda: linear(square, square)) for _ in range(7))
    return copy / (2 * source.nbytes), product / (2 * side**3)
