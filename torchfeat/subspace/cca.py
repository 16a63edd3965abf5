"""Canonical correlation analysis (Hotelling 1936).

Each of two views is whitened along its principal axes, and one SVD of their cross-covariance pairs up the directions.
A view with few samples for its features has its covariance shrunk, as in `LDA`, since otherwise it would correlate
perfectly with anything.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat.core.checks import check_features
from torchfeat.core.statistics import collect, targets
from torchfeat.core.streams import Stream
from torchfeat.subspace import poses
from torchfeat.subspace.projection import Projection, check_count
from torchfeat.subspace.shrinkage import check_shrinkage, chosen_shrinkage
from torchfeat.subspace.solvers import principal_axes, signs


class CCA(Projection):
    """Project onto the directions that correlate most with a second view: `(B, D, ...)` to `(B, k, ...)`.

    `fit(x, y)` takes vectors `(N, D)`, and in place of labels that view, `(N, Q)` or `(N,)`. `predict` regresses y from
    x, such as a pose from an appearance. With all components and no shrinkage that is least squares.

    Args:
        n_components: How many pairs of directions to keep. The default is as many as the smaller view allows.
        shrinkage: From 0 to 1. The default is 0 for a view with four samples a feature or more, and is estimated
            otherwise.
        periods: For each column of y, or for all, its period if it is an angle, such as 360, and else None. An angle
            counts as two features, its cosine and sine.
        trainable: Make `mean` and `components` parameters.

    Attributes:
        mean: `(D,)`.
        components: `(k, D)`. Outputs have variance 1, by the shrunk estimate.
        correlations: `(k,)`, from the largest down.

    Example:
        >>> x = torch.rand(50, 4)
        >>> CCA().fit(x, x[:, :2] - x[:, 2:]).predict(torch.tensor([[5.0, 5, 2, 4]])).round(decimals=3)
        tensor([[3., 1.]])
    """

    correlations: Tensor
    target_mean: Tensor
    target_components: Tensor
    regression: Tensor

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | None = None,
        periods: float | Sequence[float | None] | None = None,
        trainable: bool = False,
    ) -> None:
        super().__init__(trainable)
        self.n_components = check_count(n_components)
        self.shrinkage = check_shrinkage(shrinkage)
        self.periods = poses.check_periods(periods)
        for name in ("correlations", "target_mean", "target_components", "regression"):
            self.register_fitted(name)

    def project_targets(self, y: Tensor) -> Tensor:
        """Return the partners `(B, k, ...)` of this stage's outputs, from the second view `(B, Q, ...)`."""
        self.check_fitted()
        check_features(self, y)
        unrolled = poses.unroll(y.to(self.working_type(y)).movedim(1, -1), self.periods).movedim(-1, 1)
        return self._project(unrolled, self.target_mean, self.target_components).to(self.result_type(y))

    def predict(self, x: Tensor) -> Tensor:
        """Return the second view `(B, Q, ...)` that goes with `(B, D, ...)`, differentiably, in float32 or better."""
        self.check_fitted()
        unrolled = self._combine(self._project(x, self.mean, self.components), self.regression, self.target_mean)
        return poses.roll(unrolled.movedim(1, -1), self.periods).movedim(-1, 1)

    def _fit(self, stream: Stream) -> None:
        x, y = collect(stream, self, targets)
        y = poses.unroll(y, self.periods)
        (mean, whitener), (target_mean, target_whitener) = self._whitener(x), self._whitener(y.to(x.dtype))
        data = f"views that vary in {len(whitener)} and {len(target_whitener)} directions"
        count = self._count(self.n_components, min(len(whitener), len(target_whitener)), data)
        y = y - target_mean
        white, degrees = (x - mean) @ whitener.T, len(x) - 1
        left, correlations, right = torch.linalg.svd(white.T @ (y @ target_whitener.T) / degrees, full_matrices=False)
        sides = signs(left.T[:count] @ whitener)
        left, right = left.T[:count] * sides, right[:count] * sides
        fitted = {
            "mean": mean,
            "components": left @ whitener,
            "correlations": correlations[:count].clamp(max=1),
            "target_mean": target_mean,
            "target_components": right @ target_whitener,
            "regression": left @ white.T @ y / degrees,
        }
        self.set_fitted(**{name: value.to(x.dtype) for name, value in fitted.items()})

    def _whitener(self, view: Tensor) -> tuple[Tensor, Tensor]:
        """Return a view's mean, and the filters `(r, D)` that whiten it."""
        found, features = principal_axes([view]).varying(), view.shape[1]
        trace, squares = found.total.item(), found.variances.square().sum().item()
        share = chosen_shrinkage(self.shrinkage, trace, squares, features, len(view) - 1)
        return found.mean, found.axes * ((1 - share) * found.variances + share * trace / features).rsqrt()[:, None]
