"""Classification by the nearest training vectors."""

import functools
import math
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.calibration import check_reject, limit_of
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.classifier import Classifier
from torchfeat.core.numerics import linear, reduce_by
from torchfeat.core.statistics import moments, shrunk_covariance
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import check_measure, paired, pairwise
from torchfeat.distances.search import BLOCK, search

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

    Attributes:
        vectors: `(N, D)`, the training vectors. For `"mahalanobis"` they are `whitener (x - mean)`, and so are compared
            by their Euclidean distances.

    Example:
        >>> nearest = NearestNeighbors(max_distance=2).fit(torch.tensor([[0.0], [4.0]]), torch.tensor([7, 9]))
        >>> nearest(torch.tensor([[1.0]])), nearest.predict(torch.tensor([[1.0], [8.0]]))
        (tensor([[-1., -3.]]), tensor([ 7, -1]))
    """

    vectors: Tensor
    columns: Tensor
    threshold: Tensor
    covariance: Tensor | None
    mean: Tensor
    whitener: Tensor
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
        if measure == "mahalanobis":
            self.register_fitted("mean")
            self.register_fitted("whitener")

    @property
    def rejections(self) -> dict[int, str]:
        return {} if self.max_distance is None and self.reject is None else {self.unknown: "unknown"}

    def forward(self, x: Tensor) -> Tensor:
        queries, count = self._queries(x), self.classes.shape[0]
        length = max(BLOCK, count)
        blocks = list(zip(self.vectors.to(queries.dtype).split(length), self.columns.split(length), strict=True))

        def scores(rows: Tensor) -> Tensor:
            of_blocks = (
                reduce_by(-pairwise(rows, vectors, **self._comparison).T, columns, count, "max", -math.inf)
                for vectors, columns in blocks
            )
            return functools.reduce(torch.maximum, of_blocks).T

        return map_chunks(scores, queries, floats_each=min(self.vectors.shape[0], 2048))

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

    @property
    def _comparison(self) -> dict[str, Any]:
        """The measure between queries and `vectors`, with its options."""
        if self.measure == "mahalanobis":
            return {"measure": "euclidean"}
        return {"measure": self.measure} | ({} if self.ground is None else {"ground": self.ground})

    def _queries(self, x: Tensor) -> Tensor:
        return self._whitened(self._vectors(x, self.vectors))

    def _whitened(self, x: Tensor) -> Tensor:
        if self.measure != "mahalanobis":
            return x
        centered, whitener = x - self.mean.to(x.dtype), self.whitener.to(x.dtype)
        return centered * whitener if whitener.ndim == 1 else linear(centered, whitener)

    def _vote(self, x: Tensor) -> Tensor:
        voters = self.columns[search(self._queries(x), self.vectors, self.neighbors, **self._comparison)]
        ordered = voters.sort(1).values
        votes = torch.searchsorted(ordered, voters, right=True) - torch.searchsorted(ordered, voters)
        return self.classes[voters.gather(1, votes.argmax(1, keepdim=True))[:, 0]]

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        if len(vectors) < self.neighbors:
            raise ValueError(f"neighbors={self.neighbors} needs as many samples, got {len(vectors)}; ask for fewer")
        if self.measure == "mahalanobis":
            self._fit_whitener(vectors)
        self.set_fitted(vectors=self._whitened(vectors), columns=columns)
        if self.reject is not None:
            self.set_fitted(threshold=limit_of(self._left_out_distances(), self.reject))
        self(vectors[:1])  # What the measure cannot take is named now, and not at the first query.

    def _fit_whitener(self, vectors: Tensor) -> None:
        features = vectors.shape[1]
        if self.covariance is None:
            covariance = shrunk_covariance(moments([vectors], diagonal=features > MAX_COVARIANCE_FEATURES))
        elif len(self.covariance) == features:
            covariance = self.covariance.to(vectors.device, torch.float64)
        else:
            raise ValueError(f"covariance must cover the {features} features, got shape {tuple(self.covariance.shape)}")
        whitener = covariance.rsqrt() if covariance.ndim == 1 else torch.linalg.cholesky(covariance).inverse()
        self.set_fitted(mean=vectors.mean(0), whitener=whitener.to(vectors.dtype))

    def _left_out_distances(self) -> Tensor:
        """Return the distance to the nearest other vector, for those whose class has another."""
        own = (self.columns.bincount()[self.columns] > 1).nonzero()[:, 0]
        if not len(own):
            raise ValueError("reject needs a class with two training vectors, but each has one; give max_distance")
        own = own[:: math.ceil(len(own) / _MOST_LEFT_OUT)]
        first, second = search(self.vectors[own], self.vectors, 2, **self._comparison).unbind(1)
        return paired(self.vectors[own], self.vectors[first.where(first != own, second)], **self._comparison)
