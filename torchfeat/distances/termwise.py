"""Sums over features of a term of two vectors, for all pairs, without an N x M x D tensor."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.chunks import chunk_length, map_chunks
from torchfeat.core.fusion import fused, materialize, recomputed

_GROUP = 4


def _absolute(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs_()


def _chi_square(a: Tensor, b: Tensor) -> Tensor:
    difference = a - b
    return difference * (difference / ((2 * a.abs() + 1e-18) + (2 * b.abs() + 1e-18)))


def term_named(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the term `"l1"` or `"chi2"`."""
    return {"l1": _absolute, "chi2": _chi_square}[name]


def summed(a: Tensor, b: Tensor, term: str) -> Tensor:
    """Return `out[n, m] = sum over d of term(a[n, d], b[m, d])`."""
    if torch.compiler.is_compiling():  # Padding would tie an outer graph to its batch size.
        return _summed(a[:, None], b, term=term)[:, 0]
    count = a.shape[0]
    groups = F.pad(a, (0, 0, 0, -count % _GROUP)).unflatten(0, (-1, _GROUP))
    # A piece of `a` stays in each core's cache while `b` streams past it.
    sums = map_chunks(lambda piece: _summed(piece, b, term=term), groups, floats_each=_GROUP * 16 * a.shape[1])
    return sums.flatten(0, 1)[:count]


@fused(
    "n _ d, m d -> n _ m",
    nanoseconds=lambda groups, b, **_: 0.25 * groups.numel() * len(b),
    typical={"n": 7, "m": 999, "d": 2000},
)
def _summed(groups: Tensor, b: Tensor, *, term: str) -> Tensor:
    if torch.compiler.is_compiling():
        # Separate sums share one loop, in which their additions overlap and each value of `b` is loaded once.
        sums = [term_named(term)(rows, b[:, None]).sum(2) for rows in groups.unbind(1)]
        return materialize(torch.stack(sums)).permute(2, 0, 1)

    def block(some: Tensor, groups: Tensor) -> Tensor:
        return term_named(term)(groups[:, :, None], some).sum(3)

    return torch.cat(
        [recomputed(block, some, groups) for some in b.split(chunk_length(4 * groups.numel(), b.device))], 2
    )
