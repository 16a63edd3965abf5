"""Independent component analysis by FastICA (Hyvärinen 1999).

The data is whitened, and then turned until the mean of log cosh along each axis is as far from a Gaussian's as it
gets. All axes move together, as in scikit-learn's default.
"""

import logging

import torch
from torch import Tensor

from torchfeat._runtime import chunk_length
from torchfeat.core.checks import check_float, check_int, check_seed
from torchfeat.core.numerics import is_checkpoint, linear
from torchfeat.core.statistics import sample
from torchfeat.core.streams import Stream
from torchfeat.subspace.projection import Projection, check_count
from torchfeat.subspace.solvers import principal_axes, random_rows, signs

log = logging.getLogger("torchfeat")


class ICA(Projection):
    """Unmix vectors, sets or maps into sources that are as independent as can be: `(B, D, ...)` to `(B, k, ...)`.

    Sources have variance 1. They are ordered by how much of the data's variance each explains.

    Args:
        n_components: The number of sources, which are sought within as many principal axes. `None` takes all in which
            the data varies.
        max_iter: The most passes of the fit. Gaussian sources have no best axes, so they use all, and log a warning.
        tol: It stops once 1 - cos of the largest turn of an axis is below this.
        max_samples: It uses a uniform sample of at most this many vectors.
        seed: Decides that sample, and the first axes.
        trainable: Make `mean` and `components` parameters.

    Attributes:
        mean: `(D,)`.
        components: `(k, D)`, the filters that give the sources.
        mixing: `(k, D)`, what each source adds to the data, with its largest entry positive.

    Example:
        >>> sources = torch.rand(2000, 2)
        >>> mixed = sources @ torch.tensor([[2.0, 2], [0, 1]])
        >>> torch.cat([ICA().fit(mixed)(mixed), sources], 1).T.corrcoef()[:2, 2:].abs().round(decimals=1)
        tensor([[1., 0.],
                [0., 1.]])
    """

    mixing: Tensor

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_iter: int = 200,
        tol: float = 1e-4,
        max_samples: int = 250_000,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__(trainable)
        self.n_components = check_count(n_components)
        self.max_iter = check_int("max_iter", max_iter, high=10**6)
        self.tol = check_float("tol", tol, low=0)
        self.max_samples = check_int("max_samples", max_samples, (self.n_components or 1) + 1)
        self.seed = check_seed(seed)
        self.register_fitted("mixing")

    def inverse(self, sources: Tensor) -> Tensor:
        """Reconstruct `(B, D, ...)` from sources `(B, k, ...)`."""
        self.check_fitted()
        return self._combine(sources, self.mixing, self.mean)

    def _fit(self, stream: Stream) -> None:
        rows = sample(stream.rows(), self.max_samples, self.seed)
        found = principal_axes([rows], self.n_components, self.seed).varying()
        self._count(
            self.n_components, len(found.axes), f"{len(rows)} samples that vary in {len(found.axes)} directions"
        )
        deviations = (found.variances * (1 - 1 / len(rows))).sqrt()[:, None]
        turn = self._turn(self._project(rows, found.mean, found.axes / deviations))
        mixing = turn @ (found.axes * deviations)
        order = torch.linalg.vector_norm(mixing, dim=1).argsort(descending=True, stable=True)
        turn, mixing = (turn * signs(mixing))[order], (mixing * signs(mixing))[order]
        self.set_fitted(
            mean=found.mean.to(rows.dtype),
            components=(turn @ (found.axes / deviations)).to(rows.dtype),
            mixing=mixing.to(rows.dtype),
        )

    def _turn(self, white: Tensor) -> Tensor:
        """Return the orthogonal matrix `(k, k)` that makes sources of white rows `(N, k)`."""
        chunks = white.split(max(1024, chunk_length(4 * white.shape[1], white.device)))
        turn = _orthogonal(random_rows(white.shape[1], white, self.seed).double())
        for step in range(self.max_iter):
            pulls, flatness = torch.zeros_like(turn), turn.new_zeros(len(turn))
            for chunk in chunks:
                slopes = linear(chunk, turn.to(chunk)).tanh_()
                pulls += slopes.T @ chunk
                flatness += len(chunk) - slopes.square_().sum(0)
            before, turn = turn, _orthogonal(pulls - flatness[:, None] * turn)
            change = 1 - (before * turn).sum(1).abs().min()
            if is_checkpoint(step, white.device) and change < self.tol:
                break
        if change >= self.tol:
            log.warning("ICA has not converged in %d passes; raise max_iter, or lower n_components", self.max_iter)
        return turn


def _orthogonal(matrix: Tensor) -> Tensor:
    """Return the orthogonal matrix that is nearest to a square one."""
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    return (vectors * values.clamp(min=1e-15 * values[-1] + 1e-300).rsqrt()) @ vectors.T @ matrix
