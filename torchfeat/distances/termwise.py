"""Sums over features of a term of two vectors, for all pairs, without an N x M x D tensor."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat.core.chunks import chunk_length, map_chunks
from torchfeat.core.fusion import fused, recomputed


def _absolute(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs_()


def _chi_square(a: Tensor, b: Tensor) -> Tensor:
    difference = a - b
    return difference * (difference / ((2 * a.abs() + 1e-18) + (2 * b.abs() + 1e-18)))


def _term(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return {"l1": _absolute, "chi2": _chi_square}[name]


def summed(a: Tensor, b: Tensor, term: str) -> Tensor:
    """Return `out[n, m] = sum over d of term(a[n, d], b[m, d])`."""
    # A piece of `a` stays in each core's cache while `b` streams past it.
    return map_chunks(lambda piece: _summed(piece, b, term=term).T, a, floats_each=16 * a.shape[1])


@fused(
    "n d, m d -> m n", nanoseconds=lambda a, b, **_: 0.25 * a.numel() * len(b), typical={"n": 30, "m": 999, "d": 2000}
)
def _summed(a: Tensor, b: Tensor, *, term: str) -> Tensor:
    def block(a: Tensor, b: Tensor) -> Tensor:
        return _term(term)(a, b[:, None]).sum(2)

    if torch.compiler.is_compiling():
        return block(a, b)
    pieces = b.split(chunk_length(4 * a.numel(), a.device))
    return torch.cat(list(map(functools.partial(recomputed, block, a), pieces)))
