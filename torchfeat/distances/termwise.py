"""Sums over features of a term of two vectors, for all pairs, without an N x M x D tensor."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import Kernel, chunks, map_chunks, materialize, op, recomputed

_GROUP = 4


def _absolute(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs_()


def _chi_square(a: Tensor, b: Tensor) -> Tensor:
    difference = a - b
    return difference * (difference / ((2 * a.abs() + 1e-18) + (2 * b.abs() + 1e-18)))


def term_named(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the term `"l1"` or `"chi2"`."""
    return {"l1": _absolute, "chi2": _chi_square}[name]


def _in_groups(a: Tensor, b: Tensor, *, term: str) -> Tensor:
    count = a.shape[0]
    groups = F.pad(a, (0, 0, 0, -count % _GROUP)).unflatten(0, (-1, _GROUP))
    # A piece of `a` stays in each core's cache while `b` streams past it.
    sums = map_chunks(lambda piece: _of_groups(piece, b, term=term), groups, floats_each=_GROUP * 16 * a.shape[1])
    return sums.flatten(0, 1)[:count]


@op(cost=0.25, pairwise=True, eager=_in_groups, cpu=Kernel("termwise_kernels.summed"))
def summed(a: Tensor, b: Tensor, *, term: str) -> Tensor:
    """Return `out[n, m] = sum over d of term(a[n, d], b[m, d])`."""
    return _of_groups(a[:, None], b, term=term)[:, 0]


def _in_tiles(groups: Tensor, b: Tensor, *, term: str) -> Tensor:
    def tile(some: Tensor, groups: Tensor) -> Tensor:
        return term_named(term)(groups[:, :, None], some).sum(3)

    return torch.cat([recomputed(tile, some, groups) for (some,) in chunks(b, floats_each=4 * groups.numel())], 2)


@op(
    "n _ d, m d -> n _ m",
    typical={"n": 7, "m": 999, "d": 2000},
    cost=0.25,
    pairwise=True,
    eager=_in_tiles,
    cpu=Kernel("termwise_kernels.summed"),
)
def _of_groups(groups: Tensor, b: Tensor, *, term: str) -> Tensor:
    # Separate sums share one loop, in which their additions overlap and each value of `b` is loaded once.
    sums = [term_named(term)(rows, b[:, None]).sum(2) for rows in groups.unbind(1)]
    return materialize(torch.stack(sums)).permute(2, 0, 1)
