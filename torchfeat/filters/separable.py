"""Correlating with kernels of rank one, in a pass down and a pass across. `correlation` gives the formula."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchfeat.core.bands import map_bands
from torchfeat.core.chunks import empty
from torchfeat.core.fusion import constant, fused, kernels, materialize
from torchfeat.filters.borders import sources
from torchfeat.filters.smoothing import Taps, smooth

Factors = tuple[tuple[Taps, Taps], ...]
"""For each kernel, the column and the row whose product it is."""


def factorize(weights: Tensor) -> Factors | None:
    """Return the factors of kernels `(K, h, w)`, if each has rank one within rounding."""
    factors = []
    for kernel in weights.detach().cpu().double():
        y, x = divmod(int(kernel.abs().argmax()), kernel.shape[1])
        column, row = kernel[:, x], kernel[y] / (kernel[y, x] or 1)
        if (column.outer(row) - kernel).abs().sum() > 2 * torch.finfo(weights.dtype).eps * kernel.abs().sum():
            return None
        factors.append((tuple(column.tolist()), tuple(row.tolist())))
    return tuple(factors)


def in_two_passes(
    images: Tensor, factors: Factors, border: str, step: int, finish: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """Do what `correlation.in_tiles` does, for separable kernels."""

    def of_part(part: Tensor) -> Tensor:
        responses = _responses(part.flatten(0, 1), factors, border).unflatten(0, part.shape[:2])[..., ::step, ::step]
        return responses.flatten(1, 2) if finish is None else finish(responses)

    if finish is None and step == 1 and _kernel_for(images, factors, border):  # It has no temporaries to keep small.
        return of_part(images)
    reach = images.shape[2] if border == "circular" else len(factors[0][0]) // 2
    floats = (2 + 2 * len(factors)) * images.shape[1]
    return map_bands(of_part, images, floats_a_pixel=floats, reach=(reach, reach), step=step)


def _cost(planes: Tensor, *, factors: Factors, **_: object) -> float:
    return 0.25 * planes.numel() * len(factors) * (len(factors[0][0]) + len(factors[0][1]))


@fused("n h w -> n _ h w", nanoseconds=_cost, typical={"n": 3, "h": 9000, "w": 9600})
def _two_passes(planes: Tensor, *, factors: Factors, border: str) -> Tensor:
    columns = {column: None for column, _ in factors}
    down = {column: materialize(smooth(planes, column, -2, border)) for column in columns}
    return torch.stack([smooth(down[column], row, -1, border) for column, row in factors], 1)


def _responses(planes: Tensor, factors: Factors, border: str) -> Tensor:
    if not (fast := _kernel_for(planes, factors, border)):
        return _two_passes(planes, factors=factors, border=border)
    halves, signs = _halves(factors, fast.PAIRS, planes.dtype)
    margins = [sources(size, halves.shape[2] - 1, border) for size in planes.shape[1:]]
    result = empty((len(planes), len(factors), *planes.shape[1:]), planes)
    fast.two_passes(planes.contiguous(), *margins, halves, signs, result)
    return result


def _kernel_for(planes: Tensor, factors: Factors, border: str) -> Any:
    if torch.compiler.is_compiling() or border == "zeros" or not _signs(factors):
        return None
    return kernels(f"{__name__}_kernels", planes, nanoseconds=_cost(planes, factors=factors))


@functools.lru_cache(1024)
def _signs(factors: Factors) -> list[list[int]] | None:
    """Return 1 for taps that are even about a middle one and -1 for odd ones, or None if any are neither."""

    def sign_of(taps: Taps) -> int:
        return len(taps) % 2 * (1 if taps == taps[::-1] else -(taps == tuple(-tap for tap in taps[::-1])))

    signs = [list(map(sign_of, pair)) for pair in factors]
    return signs if all(map(all, signs)) else None


@constant
def _halves(factors: Factors, group: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the taps and the signs as `two_passes` takes them."""
    length = 1 + max(1, -(-(max(map(len, factors[0])) // 2) // group)) * group
    outwards = [[(*taps[len(taps) // 2 :], *[0] * length)[:length] for taps in pair] for pair in factors]
    halves = torch.tensor(outwards, dtype=dtype, device="cpu")
    return halves, halves.new_tensor(_signs(factors))
