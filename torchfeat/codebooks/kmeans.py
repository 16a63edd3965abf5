"""k-means: K centres that make the weighted sum of squared distances to the nearest one small."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat._runtime import empty
from torchfeat.codebooks.codebook import Clustering
from torchfeat.codebooks.lloyd import Partition
from torchfeat.codebooks.seeding import draw, random_centers, spread_centers
from torchfeat.core.checks import check_choice, check_features, check_float, check_int, check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import reduce_by
from torchfeat.core.ranks import ALONE, Ranks
from torchfeat.core.shards import present
from torchfeat.core.streams import Stream

_SEEDINGS = {"k-means++": spread_centers, "random": random_centers}

_MINIBATCH_WORK = 1e10
"""The multiplications that a default mini-batch fit may spend on passes beyond its first two."""


class KMeans(Clustering):
    """Cluster the features of vectors, sets or maps. `forward` gives distances to the centres, `predict` the nearest.

    Args:
        n_clusters: The number of centres, K.
        algorithm: `"minibatch"` moves the centres after each batch, and `"lloyd"` after each pass.
        init: `"k-means++"`, `"random"` rows, or a tensor `(K, D)` to start from.
        measure: `"euclidean"`, or `"cosine"`, which clusters directions and keeps the centres at length 1.
        max_iter: The most passes. The default is 100, but falls to as few as 2 for mini-batches on a large job, which
            ends 1 to 2% above the error at convergence.
        tol: Stop once a pass lowers the error by no more than this fraction.
        batch_size: Rows in a mini-batch. The default is 8 a centre, and at least 4,096.
        max_samples: `fit` uses a uniform sample of at most this many rows, so its memory is bounded. The default is
            256 a centre, and at least 131,072.
        seed: Decides the sample, its order and the first centres.
        trainable: Make `centers` a parameter.

    Attributes:
        centers: `(K, D)`.
        counts: `(K,)`, the weight of the rows that each centre is the mean of.

    Example:
        >>> points = torch.tensor([[0.0], [1.0], [10.0], [11.0]])
        >>> KMeans(2).fit(points).centers.flatten().sort().values
        tensor([ 0.5000, 10.5000])
    """

    counts: Tensor
    init: str | Tensor
    _rows_a_word = 256

    def __init__(
        self,
        n_clusters: int = 200,
        *,
        algorithm: str = "minibatch",
        init: str | Tensor = "k-means++",
        measure: str = "euclidean",
        max_iter: int | None = None,
        tol: float = 1e-5,
        batch_size: int | None = None,
        max_samples: int | None = None,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__(n_clusters, measure, max_samples, seed, trainable)
        self.algorithm = check_choice("algorithm", algorithm, ("minibatch", "lloyd"))
        if isinstance(init, Tensor):
            if init.ndim != 2 or len(init) != n_clusters or not init.isfinite().all():
                raise ValueError(f"init must hold {n_clusters} finite centres (K, D), got shape {tuple(init.shape)}")
            self.register_buffer("init", to_float(init.detach()).clone())
        else:
            self.init = check_choice("init", init, _SEEDINGS)
        self.max_iter = None if max_iter is None else check_int("max_iter", max_iter, high=10**6)
        self.tol = check_float("tol", tol, low=0)
        self.batch_size = None if batch_size is None else check_int("batch_size", batch_size)
        self.register_fitted("counts", dtype=torch.float64)

    @classmethod
    def from_centers(cls, centers: Any, **options: Any) -> Self:
        """Return a fitted codebook with the given centres `(K, D)`, such as faiss's or scikit-learn's."""
        centers = torch.as_tensor(centers)
        check_vectors("from_centers", centers)
        if not centers.isfinite().all():
            raise ValueError("the centres hold NaN or infinity; remove those rows")
        kmeans = cls(len(centers), **options).to(centers.device)
        kmeans.set_fitted(centers=kmeans.embed(to_float(centers)), counts=centers.new_zeros(len(centers)))
        return kmeans

    def fit(
        self,
        data: Tensor | Iterable[Any],
        labels: Tensor | None = None,
        *,
        keep: Iterable[str] = (),
        sample_weight: Tensor | None = None,
        distributed: Any = False,
    ) -> Self:
        """Fit as any stage does. For a tensor `(B, D, ...)`, `sample_weight` is `(B, ...)` or `(B,)`."""
        if sample_weight is None:
            return super().fit(data, labels, keep=keep, distributed=distributed)
        with self._fitting(distributed=distributed) as ranks:
            parts = present(ranks.together(lambda: self._weighted(data, sample_weight) if len(data) else None))  # type: ignore[arg-type]
            rows, weights = map(torch.cat, zip(*parts, strict=True))
            if len(rows) > self._sample_size:
                self._cluster(rows[draw(weights, self._sample_size, self._generator(rows))], None, ranks)
                self.set_fitted(counts=self.counts * weights.sum() / self._sample_size)
            else:
                self._cluster(rows, weights, ranks)
        return self

    def partial_fit(self, x: Tensor, *, sample_weight: Tensor | None = None) -> Self:
        """Learn from one batch of a stream: each centre becomes the mean of all rows that it has ever won.

        The first batch seeds the centres, so it needs at least K rows unless `init` is a tensor.
        """
        with self._fitting():
            rows, weights = self._weighted(x, sample_weight)
            if not self.is_fitted:
                if not isinstance(self.init, Tensor):
                    self._cluster(rows, weights)
                    return self
                self.set_fitted(
                    centers=self.embed(self.init).to(rows.device), counts=weights.new_zeros(self.n_clusters)
                )
            rows = self.embed(self.rows(rows))
            words = self.nearest(rows, 1)[:, 0]
            counts = self.counts + reduce_by(weights, words, self.n_clusters)
            pull = reduce_by((rows - self.centers[words]) * weights[:, None], words, self.n_clusters)
            centers = self.centers + pull / counts.where(counts > 0, 1.0)[:, None]
            self.set_fitted(centers=self.embed(centers).to(self.centers.dtype), counts=counts)
        return self

    def _fit(self, stream: Stream) -> None:
        self._cluster(self._sample(stream), None, stream.ranks)

    def _cluster(self, rows: Tensor, weights: Tensor | None, ranks: Ranks = ALONE) -> None:
        count, clusters = len(rows), self.n_clusters
        generator = self._generator(rows)
        order = self._random_order(rows, generator)
        rows = self.embed(torch.index_select(rows, 0, order, out=empty(rows.shape, rows)))
        weights = None if weights is None else weights[order]
        # Centred, since sums of data far from zero lose its differences.
        origin = rows[:1024].mean(0) * (self.measure == "euclidean")
        rows -= origin
        if isinstance(self.init, Tensor):
            check_features(self, rows, self.init.shape[1])
            centers = self.embed(self.init).to(rows) - origin
        else:
            chances = rows.new_ones(count) if weights is None else weights
            centers = _SEEDINGS[self.init](rows, chances, clusters, generator)
        incremental = self.algorithm == "minibatch"
        affordable = round(_MINIBATCH_WORK / (count * clusters * (rows.shape[1] + 16))) if incremental else 100
        partition = Partition(rows, weights, ranks.first(centers), self.measure == "cosine", ranks)
        partition.optimize(
            batch_size=self.batch_size or max(8 * clusters, 4096 if incremental else 1 << 16),
            incremental=incremental,
            max_iter=self.max_iter or min(max(affordable, 2), 100),
            tol=self.tol,
        )
        self.set_fitted(centers=partition.centers + origin, counts=partition.masses[:-1].relu())

    def _weighted(self, x: Any, sample_weight: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the rows of a tensor that have any weight, and their weights in float64."""
        check_features(self, x)
        rows = torch.cat(list(self._stream(x).rows()))
        if sample_weight is None:
            return rows, rows.new_ones(len(rows), dtype=torch.float64)
        weights, shape = torch.as_tensor(sample_weight).to(rows.device, torch.float64), x.shape[:1] + x.shape[2:]
        if weights.shape not in (shape, shape[:1]):
            raise ValueError(f"sample_weight must have shape {tuple(shape)}, got {tuple(weights.shape)}")
        if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError("sample_weight must be finite, not negative, and not all zero")
        weights = weights.flatten().repeat_interleave(len(rows) // weights.numel())
        return rows[weights > 0], weights[weights > 0]
