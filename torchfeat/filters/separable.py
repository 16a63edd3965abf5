"""Correlating with kernels of rank one, in a pass down and a pass across. `correlation` gives the formula."""

import functools

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, map_bands, materialize, op
from torchfeat.filters.correlation import Finish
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


def in_two_passes(images: Tensor, factors: Factors, border: str, step: int, finish: Finish | None) -> Tensor:
    """Do what `correlation.in_tiles` does, for separable kernels."""
    if finish is None and step == 1:
        return _all_responses(images, factors=factors, border=border)
    return _in_bands(images, factors, border, step, finish)


def _in_bands(images: Tensor, factors: Factors, border: str, step: int, finish: Finish | None) -> Tensor:
    def of_part(part: Tensor) -> Tensor:
        responses = _two_passes(part.flatten(0, 1), factors=factors, border=border)
        responses = responses.unflatten(0, part.shape[:2])[..., ::step, ::step]
        return responses.flatten(1, 2) if finish is None else finish(responses)

    reach = images.shape[2] if border == "circular" else len(factors[0][0]) // 2
    floats = (2 + 2 * len(factors)) * images.shape[1]
    return map_bands(of_part, images, floats_per_pixel=floats, reach=(reach, reach), step=step)


def _is_symmetric(_: Tensor, *, factors: Factors, border: str) -> bool:
    return border != "zeros" and symmetries(factors) is not None


@op(cost=20, cpu=Kernel("separable_kernels.all_responses", when=_is_symmetric))
def _all_responses(images: Tensor, *, factors: Factors, border: str) -> Tensor:
    """Turn `(B, C, H, W)` into `(B, C * K, H, W)`. The kernel has no temporaries, so it needs no bands."""
    return _in_bands(images, factors, border, 1, None)


@op(
    "n h w -> n _ h w",
    typical={"n": 3, "h": 9000, "w": 9600},
    cost=20,
    cpu=Kernel("separable_kernels.two_passes", when=_is_symmetric),
)
def _two_passes(planes: Tensor, *, factors: Factors, border: str) -> Tensor:
    columns = {column: None for column, _ in factors}
    down = {column: materialize(smooth(planes, column, -2, border)) for column in columns}
    return torch.stack([smooth(down[column], row, -1, border) for column, row in factors], 1)


@functools.lru_cache(1024)
def symmetries(factors: Factors) -> list[list[int]] | None:
    """Return 1 for taps that are even about a middle one and -1 for odd ones, or None if any are neither."""

    def sign_of(taps: Taps) -> int:
        return len(taps) % 2 * (1 if taps == taps[::-1] else -(taps == tuple(-tap for tap in taps[::-1])))

    signs = [list(map(sign_of, pair)) for pair in factors]
    return signs if all(map(all, signs)) else None
