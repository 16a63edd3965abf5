"""A mixture of Gaussians with diagonal covariances, fitted by expectation maximisation from k-means.

As in `KMeans`, the components move after each part of the rows, to what the latest sums of all parts imply (Neal and
Hinton 1998). That has the fixed points of plain EM, and gets near one in fewer passes.
"""

import math
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat._runtime import chunk_length, map_chunks
from torchfeat.codebooks.codebook import Clustering
from torchfeat.codebooks.gates import Gates, shared_sums, shares_of
from torchfeat.codebooks.kmeans import KMeans
from torchfeat.core.checks import check_float, check_int, check_vectors
from torchfeat.core.layout import from_rows, to_float
from torchfeat.core.numerics import TINY, is_checkpoint, reduce_by
from torchfeat.core.ranks import Ranks
from torchfeat.core.streams import Stream
from torchfeat.distances.ranking import smallest

_LEAST_MASS = 1e-3
"""A component with less than this much of a row keeps its place, and this weight."""

_KMEANS_PASSES, _MOST_PARTS, _ROWS_A_COMPONENT = 4, 8, 64


class GaussianMixture(Clustering):
    """K Gaussians with diagonal covariances. `forward` gives -log(w_k N_k(x)): `(B, D, ...)` to `(B, K, ...)`.

    `predict` gives the likeliest component.

    Args:
        n_clusters: The number of components, K.
        regularization: This share of each feature's variance within the first clusters is added to all its variances,
            so that no component collapses onto equal descriptors.
        max_iter: The most passes.
        tol: Stop once a pass raises the mean log-likelihood by no more than this.
        max_samples: `fit` uses a uniform sample of at most this many rows, so its memory is bounded. The default is
            1,024 a component, and at least 131,072.
        seed: Decides the sample and the first components.
        trainable: Make `centers`, `log_variances` and `log_weights` parameters. Any values of them are a mixture.

    Attributes:
        centers: `(K, D)`, the means.

    Example:
        >>> points = torch.tensor([[0.0], [2.0], [100.0], [104.0]])
        >>> GaussianMixture(2).fit(points).variances.flatten().sort().values.round()
        tensor([1., 4.])
    """

    log_variances: Tensor
    log_weights: Tensor
    _rows_a_word = 1024

    def __init__(
        self,
        n_clusters: int = 64,
        *,
        regularization: float = 1e-3,
        max_iter: int = 100,
        tol: float = 3e-3,
        max_samples: int | None = None,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__(n_clusters, "euclidean", max_samples, seed, trainable)
        self.regularization = check_float("regularization", regularization, low=0)
        self.max_iter = check_int("max_iter", max_iter, high=10**6)
        self.tol = check_float("tol", tol, low=0)
        self.register_fitted("log_variances", trainable=trainable)
        self.register_fitted("log_weights", trainable=trainable)

    @classmethod
    def from_components(cls, weights: Any, means: Any, variances: Any, **options: Any) -> Self:
        """Return the mixture with weights `(K,)`, means `(K, D)` and variances `(K, D)`, such as scikit-learn's."""
        weights, means, variances = (to_float(torch.as_tensor(each)) for each in (weights, means, variances))
        check_vectors("from_components", means)
        if variances.shape != means.shape or weights.shape != means.shape[:1]:
            shapes = [tuple(each.shape) for each in (weights, means, variances)]
            raise ValueError(f"expected weights (K,), means (K, D) and diagonal variances (K, D), got shapes {shapes}")
        state = {"centers": means, "log_variances": variances.log(), "log_weights": weights.log()}
        if not all(each.isfinite().all() for each in state.values()):
            raise ValueError("weights and variances must be above 0, and all values finite")
        mixture = cls(len(means), **options).to(means.device)
        mixture.set_fitted(**state)
        return mixture

    @property
    def variances(self) -> Tensor:
        """`(K, D)`."""
        return self.log_variances.exp()

    @property
    def weights(self) -> Tensor:
        """`(K,)`, which sum to 1."""
        return self.log_weights.softmax(0)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.rows(x)
        gates = self.gates(rows.dtype)
        return from_rows(map_chunks(lambda some: _costs(some, gates), rows, floats_each=self._floats_a_row), x)

    def posteriors(self, x: Tensor) -> Tensor:
        """Return the probability `(B, K, ...)` of each component, given each vector of `(B, D, ...)`."""
        return (-self(x)).softmax(1)

    def log_likelihood(self, x: Tensor) -> Tensor:
        """Return the logarithm `(B, ...)` of the density at each vector of `(B, D, ...)`."""
        rows = self.rows(x)
        gates = self.gates(rows.dtype)
        each = map_chunks(lambda some: (-_costs(some, gates)).logsumexp(1), rows, floats_each=self._floats_a_row)
        return from_rows(each[:, None], x)[:, 0]

    def nearest(self, rows: Tensor, k: int) -> Tensor:
        gates = Gates(*[each.detach() for each in self.gates(rows.dtype)])
        return map_chunks(
            lambda some: smallest(_costs(some, gates), k=k), rows.detach(), floats_each=self._floats_a_row
        )

    def gates(self, dtype: torch.dtype) -> Gates:
        """Return log(w_k N_k(x)) as a linear function of x and its squares."""
        return _gates(self.centers.to(dtype), self.log_variances.to(dtype), self.log_weights.to(dtype))

    @property
    def _floats_a_row(self) -> int:
        return 2 * (self.n_clusters + self.centers.shape[1])

    def _fit(self, stream: Stream) -> None:
        rows = self._sample(stream)
        rows = rows.index_select(0, self._random_order(rows, self._generator(rows)))
        origin = rows[:1024].mean(0)
        means, variances, weights = self._optimize(rows.sub_(origin), stream.ranks)
        self.set_fitted(centers=means + origin, log_variances=variances.log(), log_weights=weights.log())

    def _optimize(self, rows: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor, Tensor]:
        """Return the means, variances and weights for shuffled, centred rows, which all ranks have and share out."""
        size = self.n_clusters
        kmeans = KMeans(size, max_iter=_KMEANS_PASSES, seed=self.seed).fit(rows)
        words, means = kmeans.predict(rows), kmeans.centers
        masses = reduce_by(rows.new_ones(len(rows)), words, size).clamp(min=_LEAST_MASS)
        scatter = reduce_by((rows - means[words]).square_(), words, size)
        floor = self.regularization * scatter.sum(0) / len(rows) + _resolution(rows)
        means, variances, masses, floor = ranks.first((means, scatter / masses[:, None] + floor, masses, floor))

        parts = rows.chunk(min(max(len(rows) // max(_ROWS_A_COMPONENT * size, 4096), 1), _MOST_PARTS))
        sums = rows.new_zeros(len(parts), size, 2 * rows.shape[1] + 1, dtype=torch.float64)
        likelihoods = sums.new_full((len(parts),), -math.inf)
        for step in range(self.max_iter):
            previous = likelihoods.sum()
            for index, part in enumerate(parts):
                own, gates = part.tensor_split(ranks.size)[ranks.rank], _gates(means, variances.log(), masses.log())
                sums[index], likelihoods[index] = map(ranks.total, _expect(own, gates))
                means, variances, masses = _maximize(sums.sum(0), floor, means, variances)
            if is_checkpoint(step, rows.device) and (likelihoods.sum() - previous).abs() <= self.tol * len(rows):
                break
        return means, variances, masses / masses.sum()


def _gates(means: Tensor, log_variances: Tensor, log_weights: Tensor) -> Gates:
    log_weights, precisions = log_weights.log_softmax(0), (-log_variances).exp()
    # About this point the expanded squares are smallest, so narrow components lose least to cancellation.
    origin = ((means * precisions).sum(0) / precisions.sum(0)).detach()
    centered = means - origin
    spread = (centered * centered * precisions + log_variances + math.log(2 * math.pi)).sum(1)
    return Gates(origin, torch.cat([centered * precisions, precisions / -2], 1), log_weights - spread / 2)


def _costs(rows: Tensor, gates: Gates) -> Tensor:
    return -gates.logits(gates.features(rows))


def _expect(rows: Tensor, gates: Gates) -> tuple[Tensor, Tensor]:
    """Return the sums of [x, x^2, 1] under the posteriors, and the rows' whole log-likelihood, in float64."""
    size, width = gates.weight.shape
    sums, likelihood = rows.new_zeros(size, width + 1, dtype=torch.float64), rows.new_zeros((), dtype=torch.float64)
    for some in rows.split(chunk_length(width + 3 * size, rows.device)):
        features = gates.features(some)
        logits = gates.logits(features)
        shares = shares_of(logits)
        sums += shared_sums(shares, features)
        # Any logit less the logarithm of its share is the log-sum-exp, which saves a second round of exponentials.
        likelihood += (logits.amax(1) - shares.amax(1).log()).sum(dtype=torch.float64)
    values, squares, mass = sums.split([width // 2, width // 2, 1], 1)
    moved = values + mass * gates.origin
    return torch.cat([moved, squares + gates.origin * (values + moved), mass], 1), likelihood


def _maximize(sums: Tensor, floor: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the means, variances and masses that the sums of `_expect` imply."""
    is_used, masses = sums[:, -1:] > _LEAST_MASS, sums[:, -1:].clamp(min=_LEAST_MASS)
    first, second = (sums[:, :-1] / masses).chunk(2, 1)
    spread = (second - first * first).relu() + floor
    dtype = means.dtype
    return first.to(dtype).where(is_used, means), spread.to(dtype).where(is_used, variances), masses[:, 0].to(dtype)


def _resolution(rows: Tensor) -> Tensor:
    """Return the least variance `(D,)` that rounding lets a component have. A constant feature gets a typical one."""
    variance = rows[:4096].var(0, correction=0)
    typical = torch.where(variance.mean() > TINY, variance.mean(), 1.0)
    eps = torch.finfo(rows.dtype).eps
    return 32 * eps * torch.where(variance > eps * typical, variance, typical / eps**0.5)
