"""Classification by the nearest training vectors."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat.core.calibration import check_reject, limit_of
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.chunks import map_chunks
from torchfeat.core.classifier import Classifier
from torchfeat.core.numerics import reduce_by
from torchfeat.core.statistics import moments, shrunk_covariance
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import check_measure, pairwise
from torchfeat.distances.search import search

MAX_COVARIANCE_FEATURES = 1024
"""For longer vectors only the diagonal of a covariance is estimated."""

_MOST_LEFT_OUT = 4096


class NearestNeighbors(Classifier):
    """Score each class by minus the distance to its nearest training vector. A class may have any number of views.

    With `max_distance` or `reject`, `predict` answers `unknown` for a query that is too far from all of them.

    Args:
        neighbors: How many of the nearest vectors vote in `predict`. A tie goes to the class of the nearer one.
        measure: Any measure of `functional.pairwise`.
        covariance: That of `"mahalanobis"`, as `(D, D)` or a diagonal `(D,)`. By default `fit` estimates it.
        ground: The ground distance of `"emd"`.
        max_distance: The greatest distance at which a query is recognised.
        reject: Or let `fit` set that distance, so that this share of the known objects' new views is rejected. It
            leaves out each training vector in turn. Behind a stage that learns from the same images, such as `LDA`,
            those lie too close together: use `calibrate` then, or `FaceRecognizer`.
        unknown: The label of a rejected query.
        trainable: Make the stored `vectors` a parameter.

    Example:
        >>> nearest = NearestNeighbors(max_distance=2).fit(torch.tensor([[0.0], [4.0]]), torch.tensor([7, 9]))
        >>> nearest(torch.tensor([[1.0]])), nearest.predict(torch.tensor([[1.0], [8.0]]))
        (tensor([[-1., -3.]]), tensor([ 7, -1]))
    """

    vectors: Tensor
    columns: Tensor
    threshold: Tensor
    covariance: Tensor | None
    fitted_covariance: Tensor
    ground: Tensor | str | None

    def __init__(
        self,
        neighbors: int = 1,
        measure: str = "euclidean",
        *,
        covariance: Tensor | None = None,
        ground: Tensor | str | None = None,
        max_distance: float | None = None,
        reject: float | None = None,
        unknown: int = -1,
        trainable: bool = False,
    ) -> None:
        super().__init__()
        self.neighbors = check_int("neighbors", neighbors)
        options: dict[str, Any] = {"covariance": covariance, "ground": ground}
        self.measure = check_measure(measure, **{name: each for name, each in options.items() if each is not None})
        for name, value in options.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.detach().to(torch.promote_types(value.dtype, torch.float32)).clone())
            else:
                setattr(self, name, value)
        if max_distance is not None and reject is not None:
            raise ValueError("max_distance and reject exclude each other; give one of them")
        self.max_distance = None if max_distance is None else check_float("max_distance", max_distance, low=0)
        self.reject = None if reject is None else check_reject(reject)
        self.unknown = check_int("unknown", unknown, low=-(2**31))
        self.trainable = trainable
        self.register_fitted("vectors", trainable=trainable)
        self.register_fitted("columns", dtype=torch.int64)
        if reject is not None:
            self.register_fitted("threshold")
        if measure == "mahalanobis" and covariance is None:
            self.register_fitted("fitted_covariance")

    @property
    def rejections(self) -> dict[int, str]:
        return {} if self.max_distance is None and self.reject is None else {self.unknown: "unknown"}

    def forward(self, x: Tensor) -> Tensor:
        x = self._vectors(x, self.vectors)

        def scores(queries: Tensor) -> Tensor:
            return reduce_by(-self._distances(queries).T, self.columns, self.classes.shape[0], "max", -math.inf).T

        return map_chunks(scores, x, floats_each=min(self.vectors.shape[0], 2048))

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Return the labels `(B,)` that the nearest `neighbors` vote for, or `unknown`."""
        return self.classify(x)[0] if self.rejections else self._vote(x)

    @torch.no_grad()
    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        labels, scores = super().classify(x) if self.neighbors == 1 else (self._vote(x), self(x))
        limit = self.max_distance if self.reject is None else self.threshold
        return labels if limit is None else labels.where(-scores.amax(1) <= limit, self.unknown), scores

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> Self:
        """Set `threshold` from views `(N, D)` of known objects that no stage has been fitted on."""
        if self.reject is None:
            raise ValueError("calibrate needs the share of views that may be rejected; pass reject=0.05, for one")
        distances = -self(x).amax(1)
        if not len(x) or not distances.isfinite().all():
            raise ValueError(f"calibrate needs at least one vector, without NaN or infinity, got {len(x)}")
        self.set_fitted(threshold=limit_of(distances, self.reject))
        return self

    def _options(self) -> dict[str, Any]:
        options = {"covariance": getattr(self, "fitted_covariance", self.covariance), "ground": self.ground}
        return {name: value for name, value in options.items() if value is not None}

    def _distances(self, queries: Tensor) -> Tensor:
        return pairwise(queries, self.vectors.to(queries.dtype), self.measure, **self._options())

    def _vote(self, x: Tensor) -> Tensor:
        queries = self._vectors(x, self.vectors)
        voters = self.columns[search(queries, self.vectors, self.neighbors, self.measure, **self._options())]
        votes = voters.new_zeros(voters.shape[0], self.classes.shape[0]).scatter_add(1, voters, torch.ones_like(voters))
        first_winner = votes.gather(1, voters).argmax(1, keepdim=True)
        return self.classes[voters.gather(1, first_winner)[:, 0]]

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        if len(vectors) < self.neighbors:
            raise ValueError(f"neighbors={self.neighbors} needs as many samples, got {len(vectors)}; ask for fewer")
        self.set_fitted(vectors=vectors, columns=columns)
        if hasattr(self, "fitted_covariance"):
            spread = moments([vectors], diagonal=vectors.shape[1] > MAX_COVARIANCE_FEATURES)
            self.set_fitted(fitted_covariance=shrunk_covariance(spread).to(vectors.dtype))
        self._distances(vectors[:1])  # An option of the wrong size is named now, not at the first query.
        if self.reject is not None:
            self.set_fitted(threshold=limit_of(self._left_out_distances(), self.reject))

    def _left_out_distances(self) -> Tensor:
        """Return the distance to the nearest other vector, for those whose class has another."""
        left_out = (self.columns.bincount()[self.columns] > 1).nonzero()
        if not len(left_out):
            raise ValueError("reject needs a class with two training vectors, but each has one; give max_distance")
        return map_chunks(
            lambda own: self._distances(self.vectors[own[:, 0]]).scatter(1, own, math.inf).amin(1),
            left_out[:: math.ceil(len(left_out) / _MOST_LEFT_OUT)],
            floats_each=min(len(self.vectors), 2048),
        )
