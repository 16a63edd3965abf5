"""Pooling along one axis by several fixed kernels at once, at every `spacing`-th position.

Where `band` has a weight for each position, these weights are constants and no index is clamped. That lets the
compiler pool along the last axis too, with no transposition, and compute each input once for all kernels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import backward_by, materialize

Kernels = tuple[tuple[float, ...], ...]
"""Kernels of one length, which is a whole number of strips of `spacing` positions."""


def _table(values: list[float], like: Tensor) -> Tensor:
    """Compute a vector of constants, since a compiled library cannot hold one."""
    place = torch.arange(len(values), device=like.device)
    terms = [(place == index).to(like.dtype) * value for index, value in enumerate(values) if value]
    return materialize(sum(terms[1:], terms[0]))


def _spread(gradient: Tensor, x: Tensor, kernels: Kernels, spacing: int, dim: int, at: int) -> Tensor:
    """Give each strip of the input the kernels' weights times the gradients of the outputs that cover it."""
    strips, inner = len(kernels[0]) // spacing, x.ndim - dim - 1
    weights = _table([weight for kernel in kernels for weight in kernel], gradient).view(
        len(kernels), strips, spacing, *[1] * inner
    )
    # Padded once and in memory, since the compiler would otherwise guard each of the many loads that follow.
    padded = materialize(F.pad(gradient, [0, 0] * inner + [strips - 1] * 2))
    count = padded.shape[dim + 1] - strips + 1
    terms = [
        padded.select(at, which).narrow(dim, strips - 1 - strip, count).unsqueeze(dim + 1) * weights[which, strip]
        for which, kernel in enumerate(kernels)
        for strip in range(strips)
        if any(kernel[strip * spacing : (strip + 1) * spacing])
    ]
    total = sum(terms[1:], terms[0])
    return (total if inner else materialize(total)).flatten(dim, dim + 1)


@backward_by(_spread)
def pool_strips(x: Tensor, kernels: Kernels, spacing: int, dim: int, at: int) -> Tensor:
    """Return `out[k, i] = sum over t of kernels[k][t] * x[spacing * i + t]` along `dim`, with k on a new axis `at`.

    That is at most `dim`. The size of `x` along `dim` must be a multiple of `spacing`.
    """
    strips = x.unflatten(dim, (-1, spacing))
    count = strips.shape[dim] - len(kernels[0]) // spacing + 1
    taps = [strips.select(dim + 1, t % spacing).narrow(dim, t // spacing, count) for t in range(len(kernels[0]))]
    pooled = []
    for kernel in kernels:
        (first, weight), *others = [(tap, weight) for tap, weight in zip(taps, kernel, strict=True) if weight]
        total = first * weight
        for tap, weight in others:
            total = total.add(tap, alpha=weight)
        pooled.append(total)
    # The compiler stores a stack of several by itself, and would inline a single one into each tap that reads it.
    return torch.stack(pooled, at) if len(pooled) > 1 else materialize(pooled[0]).unsqueeze(at)
