"""Telling whether a window shows an object, by its distance to the eigenspace of such windows."""

import torch
from torch import Tensor

from torchfeat.core.calibration import FOLDS, check_reject, cross_fitted, limit_of
from torchfeat.core.checks import check_bool, check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.normalize import without_mean
from torchfeat.core.numerics import safe_sqrt
from torchfeat.core.stage import Stage, fit_part, fitted_clone, part_or
from torchfeat.core.streams import Stream
from torchfeat.subspace.pca import PCA

_FAINT = 1e-3
"""A contrast of a quarter of a grey level, below which a window fades to zero."""


class EigenspaceScorer(Stage):
    """Score vectors `(B, D)` as `(B, 1)` by 1 - distance to the eigenspace / `threshold`. From 0 up it is the object.

    `fit` takes windows on the object alone. The threshold comes from five more fits, each without a run of them, so
    keep the views of one individual together. A `SlidingWindowDetector` applies this scorer by correlations.

    Args:
        subspace: The default is `PCA(0.3)`. More components also explain more of the background.
        normalize: Give each window mean 0 and length 1 first. Otherwise dull ones lie near any eigenspace. What a flat
            window lacks of that length counts as distance.
        reject: The share of new windows on the object that may score below 0.

    Example:
        >>> ramps = torch.linspace(0, 1, 50) * torch.rand(40, 1).add(0.5) + torch.rand(40, 50) / 20
        >>> EigenspaceScorer().fit(ramps).predict(torch.stack([ramps[0], ramps[0].flip(0)]))
        tensor([ True, False])
    """

    threshold: Tensor

    def __init__(self, subspace: PCA | None = None, *, normalize: bool = True, reject: float = 0.05) -> None:
        super().__init__()
        self.subspace = part_or(lambda: PCA(0.3), "subspace", subspace, PCA)
        self.normalize = check_bool("normalize", normalize)
        self.reject = check_reject(reject)
        self.register_fitted("threshold")

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        check_vectors(self, x, self.subspace.mean.shape[0])
        return self.score(self._squared_distances(self.subspace, self._prepared(x)))[:, None]

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Tell of each vector whether it shows the object, as `(B,)`."""
        return self(x)[:, 0] >= 0

    def score(self, squared_distances: Tensor) -> Tensor:
        """Return the scores of windows at these squared distances."""
        self.check_fitted()
        return 1 - safe_sqrt(squared_distances) / self.threshold.to(squared_distances.dtype)

    @staticmethod
    def gain(squares: Tensor, features: int) -> Tensor:
        """Return the factor that normalises windows, from their sums of squares about their means."""
        return (squares + features * _FAINT**2).rsqrt()

    def _prepared(self, x: Tensor) -> Tensor:
        values = to_float(x, self.working_type(x))
        if not self.normalize:
            return values
        centered = without_mean(values, 1)
        return centered * self.gain(centered.square().sum(1, keepdim=True), x.shape[1])

    def _squared_distances(self, subspace: PCA, prepared: Tensor) -> Tensor:
        squares = subspace.residual(prepared).square()
        return squares + (1 - prepared.square().sum(1)).relu() if self.normalize else squares

    def _fit(self, stream: Stream) -> None:
        batches: list[Tensor] = []
        for x, _ in stream:
            check_vectors(self, x, batches[0].shape[1] if batches else None)
            batches.append(self._prepared(x).clone())
        windows = torch.cat(batches)
        batches.clear()
        if len(windows) < 2:
            raise ValueError("an EigenspaceScorer needs at least two windows, to hold one out; got one")

        def distances(held: Tensor) -> Tensor:
            return self._squared_distances(fitted_clone(self.subspace, windows[~held]), windows[held]).sqrt()

        fit_part(self.subspace, Stream.of(windows))
        runs = torch.arange(len(windows), device=windows.device) * FOLDS // len(windows)
        # The floor lies above the rounding of a distance that is computed from correlations.
        floor = 3e-3 * torch.linalg.vector_norm(windows, dim=1).mean() + 1e-12
        self.set_fitted(threshold=limit_of(cross_fitted(runs, distances), self.reject).maximum(floor))
