"""Principal axes of a stream of rows, by the method that suits its shape.

Many short rows go into float64 moments as they come. Few long rows are held, and give their N x N Gram matrix. Where
either matrix is large and few axes are wanted, the Lanczos method finds those alone, and needs no Gram matrix.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.core.checks import check_features
from torchfeat.core.numerics import linear
from torchfeat.core.shards import Rows, present
from torchfeat.core.statistics import gram, moments
from torchfeat.subspace.lanczos import leading_eigenvectors

_LARGE = 768
"""A smaller matrix is decomposed whole."""


class Spectrum(NamedTuple):
    """The count of some rows, their mean `(D,)`, their variances `(r,)` from the largest down, and axes `(r, D)`."""

    samples: int
    mean: Tensor
    variances: Tensor
    axes: Tensor
    total: Tensor
    """The variance of all directions together."""
    dtype: torch.dtype
    """The type of the rows. The rest is float64."""

    def varying(self) -> "Spectrum":
        """Leave out the axes without variance."""
        varies = self.variances > 0
        return self._replace(variances=self.variances[varies], axes=self.axes[varies])


class _Request(NamedTuple):
    """A number of axes, a share of the variance, or None for all; and the Lanczos method's seed, or None to bar it."""

    wanted: float | None
    seed: int | None

    def is_few(self, size: int) -> bool:
        if self.seed is None or self.wanted is None:
            return False
        return size >= (max(_LARGE, 8 * self.wanted) if self.wanted >= 1 else 2 * _LARGE)  # A share may take many.

    def kept(self, total: Tensor, energies: Tensor) -> int:
        if self.wanted is None or self.wanted >= 1:
            return int(self.wanted or len(energies))
        return int((energies.cumsum(0) < self.wanted * total).sum()) + 1


def principal_axes(batches: Iterable[Tensor], wanted: float | None = None, seed: int | None = 0) -> Spectrum:
    """Decompose batches of rows. Variances that rounding could explain are 0. Each axis has its largest entry positive.

    Args:
        batches: They are read once. A D x D matrix is formed only for at least D rows.
        wanted: How many axes to return, if there are so many, or below 1 the share of the variance that they explain.
        seed: That of the Lanczos method. None rules that method out.
    """
    request, rows = _Request(wanted, seed), Rows.of(batches)
    own = iter(rows.own)
    held: list[Tensor] = []

    def is_many(samples: int, dimension: int) -> bool:
        # Four times D rows in float32 take the memory that decomposing their scatter would.
        return samples >= (4 if request.is_few(dimension) else 1) * dimension

    def hold() -> tuple[int, int] | None:
        samples = 0
        for batch in own:
            check_features("fit", batch, held[0].shape[1] if held else None)
            samples += len(batch)
            held.append(batch if is_many(samples, batch.shape[1]) else batch.clone())
            if held[-1] is batch:
                break
        return (samples, held[0].shape[1]) if held else None

    counts, dimensions = zip(*present(rows.ranks.together(hold)), strict=True)
    if len(set(dimensions)) > 1:
        raise ValueError(f"fit expects the same features on all ranks, got {sorted(set(dimensions))}; use Resize")
    if is_many(sum(counts), dimensions[0]):
        return _of_moments(Rows(itertools.chain(held, own), rows.ranks), request)
    every = torch.cat([batch for each in rows.ranks.gather(held) for batch in each])
    held.clear()
    return _of_rows(every, request)


def fix_signs(axes: Tensor) -> Tensor:
    """Make the largest entry of each axis `(..., D)` positive."""
    return axes * signs(axes)


def signs(axes: Tensor) -> Tensor:
    """Return the sign `(..., 1)` of each axis's largest entry."""
    # The first entry near the largest decides, so that rounding cannot flip an axis such as (1, -1).
    sizes = axes.detach().abs()
    decisive = (sizes >= sizes.amax(-1, keepdim=True) * (1 - 1e-6)).byte().argmax(-1, keepdim=True)
    return axes.detach().gather(-1, decisive).sign()


def random_rows(count: int, like: Tensor, seed: int) -> Tensor:
    """Return `count` normal rows like those of `like`. They are drawn on the host, to be the same on every device."""
    return torch.randn(count, like.shape[1], generator=torch.Generator().manual_seed(seed), device="cpu").to(like)


def _of_moments(batches: Iterable[Tensor], request: _Request) -> Spectrum:
    used = None if request.wanted is None else lambda energies: request.kept(energies.sum(), energies)
    samples, mean, scatter, dtype = moments(batches, used=used)
    total = scatter.trace()
    found = _by_lanczos(lambda block: block @ scatter, scatter, total, request)
    return _spectrum(samples, mean, *(found or _by_eigh(scatter, total, request)), total, dtype)


def _of_rows(rows: Tensor, request: _Request) -> Spectrum:
    """Decompose rows, and overwrite them."""
    # Centred twice: far from the origin, the mean's own rounding is a large part of the spread.
    rough = rows.mean(0)
    rest = rows.sub_(rough).mean(0)
    mean, total = rough.double() + rest, torch.linalg.vector_norm(rows.sub_(rest), dim=1).double().square().sum()
    found = _by_lanczos(lambda block: (rows.T @ linear(rows, block)).T, rows, total, request)
    if found is None:
        precise = rows.double()
        precise -= precise.mean(0)
        is_wide = len(rows) < len(mean)
        matrix = gram(precise.T if is_wide else precise)
        total = matrix.trace()
        energies, vectors = _by_eigh(matrix, total, request)
        found = energies, _from_gram(precise, energies, vectors) if is_wide else vectors
    return _spectrum(len(rows), mean, *found, total, rows.dtype)


def _by_lanczos(
    multiply: Callable[[Tensor], Tensor], matrix: Tensor, total: Tensor, request: _Request
) -> tuple[Tensor, Tensor] | None:
    size, wanted = min(matrix.shape), request.wanted or 0
    if request.seed is None or not request.is_few(size):
        return None
    start = random_rows(16 * max(2, round(wanted / 50)) if wanted >= 1 else 48, matrix, request.seed)
    return leading_eigenvectors(multiply, start, functools.partial(request.kept, total), size)


def _by_eigh(matrix: Tensor, total: Tensor, request: _Request) -> tuple[Tensor, Tensor]:
    energies, vectors = torch.linalg.eigh(matrix)
    kept = request.kept(total, energies.flip(0))
    return energies[-kept:].flip(0), vectors.T[-kept:].flip(0)


def _from_gram(rows: Tensor, energies: Tensor, vectors: Tensor) -> Tensor:
    """Turn the eigenvectors of the Gram matrix into axes. Those without variance are any that complete the rest."""
    rank = int((energies > _solver_rounding(energies, rows.shape[1])).sum())
    axes = vectors @ rows
    axes[:rank] /= torch.linalg.vector_norm(axes[:rank], dim=1, keepdim=True)
    if rank < len(axes):
        others = random_rows(len(axes) - rank, axes, seed=0)
        axes[rank:] = torch.linalg.qr((others - others @ axes[:rank].T @ axes[:rank]).T).Q.T
    return axes


def _spectrum(
    samples: int, mean: Tensor, energies: Tensor, axes: Tensor, total: Tensor, dtype: torch.dtype
) -> Spectrum:
    """Zero the variances below the rounding of the stored values along each axis, or of the decomposition."""
    variances, weights = energies / max(samples - 1, 1), axes.square()
    mean_squares = mean.square() + variances.relu() @ weights
    rounding = torch.finfo(dtype).eps ** 2 * (weights @ mean_squares) + _solver_rounding(variances, len(mean))
    variances = variances.where(variances > rounding, 0.0)
    return Spectrum(samples, mean, variances, fix_signs(axes), total / max(samples - 1, 1), dtype)


def _solver_rounding(values: Tensor, dimension: int) -> Tensor:
    return torch.finfo(torch.float64).eps * dimension * values[0]
