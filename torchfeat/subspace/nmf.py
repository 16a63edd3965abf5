"""Non-negative matrix factorisation (Lee and Seung 1999): x is near w @ components, and neither has a negative entry.

The fit lowers the sum of squared errors by turns in the weights and the components, with momentum. It starts from the
mean and the larger signed part of each principal axis.
"""

import torch
from torch import Tensor

from torchfeat._runtime import recomputed
from torchfeat.core.checks import check_float, check_int, check_seed
from torchfeat.core.numerics import is_checkpoint, linear, no_autocast, unit_length
from torchfeat.core.statistics import sample
from torchfeat.core.streams import Stream
from torchfeat.subspace import nonnegative
from torchfeat.subspace.projection import Subspace
from torchfeat.subspace.solvers import principal_axes

_STEPS, _PATIENCE = 4, 8


class NMF(Subspace):
    """Describe vectors, sets or maps as sums of non-negative parts: `(B, D, ...)` to the weights `(B, k, ...)`.

    `forward` solves for the best weights of at least 0, differentiably. Training data must not be negative.

    Args:
        n_components: The number of parts, k.
        max_iter: The most passes of the fit.
        tol: It stops once a pass lowers the error by no more than this fraction.
        max_samples: It uses a uniform sample of at most this many vectors.
        seed: Decides that sample.
        trainable: Make `components` a parameter. Training does not keep it positive.

    Attributes:
        components: `(k, D)`, each of length 1, from the most used down.

    Example:
        >>> parts = NMF(2).fit(torch.tensor([[1.0, 0, 0], [0, 2, 2], [1, 1, 1]]))
        >>> parts.inverse(parts(torch.tensor([[3.0, 1, 1]]))).round(decimals=2)
        tensor([[3., 1., 1.]])
    """

    def __init__(
        self,
        n_components: int = 16,
        *,
        max_iter: int = 100,
        tol: float = 1e-5,
        max_samples: int = 250_000,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__(trainable)
        self.n_components = check_int("n_components", n_components)
        self.max_iter = check_int("max_iter", max_iter, high=10**6)
        self.tol = check_float("tol", tol, low=0)
        self.max_samples = check_int("max_samples", max_samples, self.n_components)
        self.seed = check_seed(seed)

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        count, features = self.components.shape

        def weights(rows: Tensor) -> Tensor:
            parts = self.components.to(rows)
            return recomputed(_solve, linear(parts, parts), linear(rows, parts))

        return self._each_row(weights, x, features, floats_each=features // 8 + 6 * count).to(self.result_type(x))

    def inverse(self, weights: Tensor) -> Tensor:
        """Reconstruct `(B, D, ...)` from weights `(B, k, ...)`."""
        self.check_fitted()
        return self._combine(weights, self.components)

    def _fit(self, stream: Stream) -> None:
        rows = sample(stream.map(_checked).rows(), self.max_samples, self.seed)
        self._count(self.n_components, min(rows.shape), f"{len(rows)} samples of {rows.shape[1]} features")
        rows /= rows.amax().clamp(min=torch.finfo(rows.dtype).tiny)
        weights, parts = _factorize(rows, self._first_parts(rows), self.max_iter, self.tol)
        use = torch.linalg.vector_norm(weights, dim=0) * torch.linalg.vector_norm(parts, dim=0)
        self.set_fitted(components=unit_length(parts.T[use.argsort(descending=True, stable=True)], 1))

    def _first_parts(self, rows: Tensor) -> Tensor:
        found = principal_axes([rows], self.n_components, self.seed)
        axes = found.axes[:-1]
        larger = (axes * (axes * axes.abs()).sum(1, keepdim=True).add(1e-6).sign()).relu()
        return unit_length(torch.cat([found.mean[None], larger]), 1).T.to(rows.dtype).contiguous()


def _solve(gram: Tensor, overlaps: Tensor) -> Tensor:
    with no_autocast(gram.device):
        return nonnegative.solve(gram, overlaps)


def _checked(x: Tensor) -> Tensor:
    if x.is_floating_point() and x.numel() and (least := x.min()) < 0:
        raise ValueError(
            f"NMF needs training data without negative values, got {least.item():.3g}; "
            "do not centre the data, or use PCA or ICA"
        )
    return x


def _factorize(rows: Tensor, parts: Tensor, passes: int, tol: float) -> tuple[Tensor, Tensor]:
    """Return weights `(N, k)` and parts `(D, k)`, starting from the latter.

    A pass that raises the error is undone, the momentum starts again, and the steps get stiffer. All of that is decided
    on the device.
    """
    count, energy = parts.shape[1], torch.linalg.vector_norm(rows, dim=1).double().square().sum()
    softest = 0.1 * count**0.5
    weights, ahead = rows.new_zeros(len(rows), count), parts
    of_weights, of_parts = weights, parts
    stiffness, streak, errors = rows.new_tensor(2 * softest), rows.new_zeros(()), [energy]
    for step in range(passes):
        steps = _STEPS if step else 4 * _STEPS
        of_weights = nonnegative.improve(of_weights, ahead.T @ ahead, linear(rows, ahead.T), stiffness, steps)
        tried = of_weights.relu()
        gram, overlaps = tried.T @ tried, rows.T @ tried
        of_parts = nonnegative.improve(of_parts, gram, overlaps, stiffness, _STEPS)
        tried = of_parts.relu()
        error = energy + (torch.addmm(overlaps, tried, gram, beta=-2) * tried).sum(0).double().sum()

        is_lower = error <= errors[-1]
        errors.append(error.where(is_lower, errors[-1]))
        of_weights, of_parts = of_weights.where(is_lower, weights), of_parts.where(is_lower, parts)
        before, weights, parts = parts, of_weights.relu(), of_parts.relu()
        streak = (streak + 1) * is_lower
        stiffness = (stiffness * torch.where(is_lower, 0.9, 2.0)).clamp(softest, 4 * count)
        ahead = before.lerp(parts, 1 + 0.85 * streak / (streak + 3))
        may_stop = step >= _PATIENCE and is_checkpoint(step, rows.device)
        if may_stop and errors[-1 - _PATIENCE] - errors[-1] <= _PATIENCE * tol * errors[-1]:
            break
    return weights, parts
