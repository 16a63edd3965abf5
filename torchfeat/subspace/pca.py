"""Principal component analysis.

A vector x becomes y = components (x - mean), and with whitening y / sqrt(explained_variance). Variances divide by
N - 1, and each component has its largest entry positive, both as in scikit-learn.
"""

from numbers import Integral, Real

import torch
from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_int, check_seed
from torchfeat.core.numerics import linear, safe_sqrt
from torchfeat.core.streams import Stream
from torchfeat.subspace.projection import Projection, check_count
from torchfeat.subspace.solvers import principal_axes


class PCA(Projection):
    """Project the features of vectors, sets or maps onto their principal axes: `(B, D, ...)` to `(B, k, ...)`.

    `fit` reads its data once. Directions in which the data does not vary output 0.

    Args:
        n_components: How many axes to keep, or below 1 the share of the variance that they must explain, together
            with any dropped ones. `None` keeps as many as there are samples or features.
        whiten: Give each output variance 1 on the training data.
        drop: How many of the first axes to leave out before those that are kept. In faces, three mostly show the light.
        solver: `"auto"` finds a few axes of a large data set by a randomised method, and `"exact"` never does.
        seed: That of the randomised method.
        trainable: Make `mean` and `components` parameters.

    Attributes:
        mean: `(D,)`.
        components: `(k, D)`, orthonormal.
        explained_variance: `(k,)`, from the largest down.
        total_variance: That of all directions together, kept or not.

    Example:
        >>> descriptors = torch.rand(4, 128, 7, 9)
        >>> pca = PCA(16, whiten=True).fit(descriptors)
        >>> pca(descriptors).shape, pca.residual(descriptors).shape
        (torch.Size([4, 16, 7, 9]), torch.Size([4, 7, 9]))
    """

    explained_variance: Tensor
    total_variance: Tensor

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        drop: int = 0,
        solver: str = "auto",
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__(trainable)
        self.n_components = _check_count_or_share(n_components)
        self.whiten = check_bool("whiten", whiten)
        self.drop = check_int("drop", drop, low=0)
        self.solver = check_choice("solver", solver, ("auto", "exact"))
        self.seed = check_seed(seed)
        self.register_fitted("explained_variance")
        self.register_fitted("total_variance")

    @property
    def explained_variance_ratio(self) -> Tensor:
        """Each component's share `(k,)` of the total variance."""
        self.check_fitted()
        return self.explained_variance / self.total_variance.clamp(min=torch.finfo(self.total_variance.dtype).tiny)

    def inverse(self, y: Tensor) -> Tensor:
        """Reconstruct `(B, D, ...)` from projections `(B, k, ...)`."""
        return self._combine(y, self.axes(1 if self.whiten else 0), self.mean)

    def residual(self, x: Tensor) -> Tensor:
        """Return the distance `(B, ...)` to the eigenspace: from each vector of `(B, D, ...)` to its reconstruction."""
        return self._remainder(x, self.axes())

    def mahalanobis(self, x: Tensor) -> Tensor:
        """Return the distance `(B, ...)` in the eigenspace: from each projection to the mean, in deviations."""
        return _length(self._project(x, self.mean, self.axes(-1)))[:, 0]

    def distance(self, x: Tensor) -> Tensor:
        """Return sqrt(residual^2 + v mahalanobis^2) as `(B, ...)`, where v is the mean variance that is left out.

        That is the Mahalanobis distance of probabilistic PCA (Moghaddam and Pentland 1997), times sqrt(v). So that
        neither term vanishes, v is kept between the least explained variance and a ten-thousandth of it.
        """
        axes, variances = self.axes(), self.explained_variance.where(self.explained_variance > 0, torch.inf)
        least, others = variances.amin(), max(1, axes.shape[1] - axes.shape[0])
        rest = ((self.total_variance - self.explained_variance.sum()) / others).clamp(1e-4 * least, least)
        left = (rest / variances).nan_to_num(0).sqrt()
        return self._remainder(x, axes * (1 - left).sqrt()[:, None])

    def axes(self, power: int = 0) -> Tensor:
        """Return the components times a `power` of their deviations, and 0 where there is no variance."""
        self.check_fitted()
        varies = self.explained_variance > 0
        return self.components * (varies * self.explained_variance.where(varies, 1.0) ** (power / 2))[:, None]

    def _remainder(self, x: Tensor, axes: Tensor) -> Tensor:
        def length(rows: Tensor) -> Tensor:
            centered, basis = rows - self.mean.to(rows), axes.to(rows)
            return _length(centered - linear(linear(centered, basis), basis.T))

        return self._each_row(length, x, axes.shape[1], floats_each=2 * axes.shape[1])[:, 0]

    def _filters(self) -> Tensor:
        return self.axes(-1 if self.whiten else 0)

    def _fit(self, stream: Stream) -> None:
        count = self.n_components if isinstance(self.n_components, int) else None
        wanted = count + self.drop if count else self.n_components
        found = principal_axes(stream.rows(), wanted, self.seed if self.solver == "auto" else None)
        data = f"{found.samples} samples of {len(found.mean)} features"
        if len(found.axes) <= self.drop:
            raise ValueError(f"drop={self.drop} leaves none of the {len(found.axes)} components of {data}; drop fewer")
        self._count(count, len(found.axes) - self.drop, f"{data} after the first {self.drop}" if self.drop else data)
        self.set_fitted(
            mean=found.mean.to(found.dtype),
            components=found.axes[self.drop :].to(found.dtype),
            explained_variance=found.variances[self.drop :].to(found.dtype),
            total_variance=found.total.to(found.dtype),
        )


def _length(x: Tensor) -> Tensor:
    return safe_sqrt(x.square().sum(1, keepdim=True))


def _check_count_or_share(n_components: object) -> float | None:
    if isinstance(n_components, Integral) or not isinstance(n_components, Real):
        return check_count(n_components)
    if not 0 < float(n_components) < 1:
        raise ValueError(
            f"n_components must be a whole number, or a share of the variance between 0 and 1, got {n_components!r}; "
            "None keeps all"
        )
    return float(n_components)
