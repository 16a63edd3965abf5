"""Principal component analysis.

A vector x becomes y = components (x - mean), and with whitening y / sqrt(explained_variance). Variances divide by
N - 1, and each component has its largest entry positive, both as in scikit-learn.
"""

from torch import Tensor

from torchfeat.core.checks import check_bool, check_features, check_int
from torchfeat.core.chunks import map_chunks
from torchfeat.core.layout import from_rows, to_float, to_rows
from torchfeat.core.numerics import linear, safe_sqrt
from torchfeat.core.stage import Stage
from torchfeat.core.streams import Stream
from torchfeat.subspace.solvers import principal_axes


class PCA(Stage):
    """Project the features of vectors, sets or maps onto their principal axes: `(B, D, ...)` to `(B, k, ...)`.

    `fit` reads its data once. Directions in which the data does not vary output 0.

    Args:
        n_components: How many axes to keep. `None` keeps as many as there are samples or features.
        whiten: Give each output variance 1 on the training data.
        trainable: Make `mean` and `components` parameters.

    Attributes:
        mean: `(D,)`.
        components: `(k, D)`, orthonormal.
        explained_variance: `(k,)`, from the largest down.

    Example:
        >>> descriptors = torch.rand(4, 128, 7, 9)
        >>> pca = PCA(16, whiten=True).fit(descriptors)
        >>> pca(descriptors).shape, pca.residual(descriptors).shape
        (torch.Size([4, 16, 7, 9]), torch.Size([4, 7, 9]))
    """

    mean: Tensor
    components: Tensor
    explained_variance: Tensor

    def __init__(self, n_components: int | None = None, *, whiten: bool = False, trainable: bool = False) -> None:
        super().__init__()
        self.n_components = None if n_components is None else check_int("n_components", n_components)
        self.whiten = check_bool("whiten", whiten)
        self.trainable = trainable
        self.register_fitted("mean", trainable=trainable)
        self.register_fitted("components", trainable=trainable)
        self.register_fitted("explained_variance")

    def forward(self, x: Tensor) -> Tensor:
        rows = self._rows(x, self.mean)
        mean, axes = self.mean.to(rows.dtype), self._axes(-1 if self.whiten else 0).to(rows.dtype)
        projected = map_chunks(lambda piece: linear(piece - mean, axes), rows, floats_each=rows.shape[1])
        return from_rows(projected, x).to(self.result_type(x))

    def inverse(self, y: Tensor) -> Tensor:
        """Reconstruct `(B, D, ...)` from projections `(B, k, ...)`."""
        rows = self._rows(y, self.explained_variance)
        axes = self._axes(1 if self.whiten else 0).to(rows.dtype)
        return from_rows(linear(rows, axes.T, self.mean.to(rows.dtype)), y).to(self.result_type(y))

    def residual(self, x: Tensor) -> Tensor:
        """Return the distance `(B, ...)` from each vector of `(B, D, ...)` to its reconstruction."""
        rows = self._rows(x, self.mean)
        mean, axes = self.mean.to(rows.dtype), self._axes(0).to(rows.dtype)

        def distance(piece: Tensor) -> Tensor:
            centered = piece - mean
            return safe_sqrt((centered - linear(linear(centered, axes), axes.T)).square().sum(1, keepdim=True))

        return from_rows(map_chunks(distance, rows, floats_each=2 * rows.shape[1]), x)[:, 0]

    def _rows(self, x: Tensor, like: Tensor) -> Tensor:
        self.check_fitted()
        check_features(self, x, like.shape[0])
        return to_float(to_rows(x), self.working_type(x))

    def _axes(self, power: int) -> Tensor:
        """Return the components times their deviations to a `power` of -1, 0 or 1, and 0 where there is no variance."""
        varies = self.explained_variance > 0
        return self.components * (varies * self.explained_variance.where(varies, 1.0) ** (power / 2))[:, None]

    def _fit(self, stream: Stream) -> None:
        samples, mean, variances, axes, dtype = principal_axes(stream.rows())
        kept = self.n_components or len(variances)
        if kept > len(variances):
            raise ValueError(
                f"PCA can find at most {len(variances)} components in {samples} samples of {len(mean)} features, "
                f"got n_components={kept}; ask for fewer"
            )
        self.set_fitted(
            mean=mean.to(dtype), components=axes[:kept].to(dtype), explained_variance=variances[:kept].to(dtype)
        )
