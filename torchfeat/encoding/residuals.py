"""VLAD and Fisher vectors: how the descriptors that go to each word differ from it.

With a_k(x) the share of descriptor x that word k gets, the codes are

    VLAD (Jegou et al. 2010)             a_k(x) (x - c_k)
    Fisher (Perronnin et al. 2010)       a_k(x) u / sqrt(w_k)   and   a_k(x) (u^2 - 1) / sqrt(2 w_k)

where u = (x - c_k) / sigma_k, and w_k is a component's weight. The D numbers of a word lie together. A Fisher vector
has all first terms and then all second ones, as VLFeat's has. Codes are linear in a_k(x) [x, x^2, 1], so a bag sums
that by a matrix product, and only then subtracts the words.
"""

import functools
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from torchfeat._runtime import chunks, map_chunks, op, recomputed
from torchfeat.codebooks.codebook import Codebook
from torchfeat.codebooks.gates import Gates, shared_sums, shares_of
from torchfeat.codebooks.kmeans import KMeans
from torchfeat.codebooks.mixture import GaussianMixture
from torchfeat.core.checks import check_bool, check_float
from torchfeat.core.keypoints import Keypoints, values_of
from torchfeat.core.numerics import reduce_by
from torchfeat.core.streams import Stream
from torchfeat.encoding.assignment import default_sharpness, gaussian_gates
from torchfeat.encoding.encoder import Encoder
from torchfeat.encoding.pyramid import SpatialPyramid


class ResidualEncoder(Encoder):
    """Codes with D numbers a word, which are pooled by sums. `forward` holds them all, so it suits few descriptors."""

    def aggregate(self, rows: Tensor, x: Tensor | Keypoints, pool: SpatialPyramid) -> Tensor:
        values, gates, (positions, weights) = values_of(x), self._gates(rows.dtype), pool.members(x)
        sets = self.codebook.embed(rows).reshape(values.shape[0], values.shape[2:].numel(), rows.shape[1])
        floats_a_row = gates.weight.shape[1] + len(gates.bias) * (1 + (pool.tiles if positions is None else 1))

        def pooled(sets: Tensor, *weights: Tensor) -> Tensor:
            tiles = sets[:, None] if positions is None else _take(sets, positions)
            pieces = chunks(tiles, *weights, floats_each=floats_a_row * tiles.shape[0] * tiles.shape[1] // 2, dim=2)
            return functools.reduce(torch.add, (recomputed(_sums, *gates, *piece) for piece in pieces))

        each_image = [sets] if weights is None else [sets, weights]
        sums = map_chunks(pooled, *each_image, floats_each=floats_a_row * sets.shape[1])
        return self._codes(sums.flatten(0, 1), gates.origin)

    def _dense(self, rows: Tensor) -> Tensor:
        gates = self._gates(rows.dtype)
        return self._codes(_sums(*gates, self.codebook.embed(rows)[:, None]), gates.origin)

    def _gates(self, dtype: torch.dtype) -> Gates:
        """Return what shares a descriptor among the words."""
        raise NotImplementedError

    def _codes(self, sums: Tensor, origin: Tensor) -> Tensor:
        """Turn `shared_sums` `(N, K, F + 1)` about `origin` into codes `(N, K * F)`."""
        raise NotImplementedError


def _take(sets: Tensor, positions: Tensor) -> Tensor:
    """Return `sets[:, positions]`. Whole rows are copied several times faster along axis 0."""
    index = positions + torch.arange(sets.shape[0], device=sets.device)[:, None, None] * sets.shape[1]
    return sets.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, sets.shape[2])


def _sums(origin: Tensor, weight: Tensor, bias: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the `shared_sums` of rows `(..., n, D)`, with any weights `(..., n)`."""
    gates = Gates(origin, weight, bias)
    features = gates.features(rows)
    shares = shares_of(gates.logits(features))
    return shared_sums(shares if weights is None else shares * weights[..., None].to(shares.dtype), features)


class VLAD(ResidualEncoder):
    """The differences of descriptors from their words: `(B, D, ...)` to `(B, K * D, ...)`. Use it in `BagOfWords`.

    Soft and trainable, in a bag with `normalize="words"`, this is NetVLAD (Arandjelovic et al. 2016).

    Args:
        codebook: The words. With a cosine codebook, differences are those between vectors of length 1.
        soft: Share a descriptor among all words by `softmax(weight (x - origin) + bias)`. Otherwise it goes to the
            nearest, and the gradient is that of the difference alone.
        sharpness: `fit` sets `weight` and `bias` to give the shares of `SoftAssignment` with this sharpness.
        trainable: Make `weight` and `bias` parameters. The codebook's own `trainable` frees the words.

    Example:
        >>> BagOfWords(VLAD(KMeans.from_centers([[0.0], [4.0]])))(torch.tensor([[[1.0, 3.0]]]))
        tensor([[ 0.5000, -0.5000]])
    """

    origin: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(
        self, codebook: Codebook, soft: bool = False, *, sharpness: float | None = None, trainable: bool = False
    ) -> None:
        super().__init__(codebook)
        self.soft = check_bool("soft", soft)
        self.sharpness = None if sharpness is None else check_float("sharpness", sharpness)
        self.trainable = trainable
        if soft:
            self.register_fitted("origin")
            self.register_fitted("weight", trainable=trainable)
            self.register_fitted("bias", trainable=trainable)
            if codebook.is_fitted:
                self._fit_gates()
        elif trainable or sharpness is not None:
            raise ValueError("a hard VLAD has no sharpness and nothing of its own to train; set soft=True")

    @classmethod
    def from_netvlad(cls, state: Mapping[str, Tensor], *, trainable: bool = False) -> Self:
        """Return the encoder of a NetVLAD layer whose state has `centroids`, `conv.weight` and perhaps `conv.bias`."""
        if not {"centroids", "conv.weight"} <= state.keys():
            raise ValueError(f"expected the keys centroids and conv.weight, got {list(state)}; remove their prefix")
        centers, weight = state["centroids"], state["conv.weight"].flatten(1)
        if weight.shape != centers.shape:
            raise ValueError(f"conv.weight must match the centroids {tuple(centers.shape)}, got {tuple(weight.shape)}")
        vlad = cls(KMeans.from_centers(centers, trainable=trainable), True, trainable=trainable).to(centers.device)
        vlad.set_fitted(origin=centers[0] * 0, weight=weight, bias=state.get("conv.bias", centers[:, 0] * 0))
        return vlad

    def aggregate(self, rows: Tensor, x: Tensor | Keypoints, pool: SpatialPyramid) -> Tensor:
        if self.soft:
            return super().aggregate(rows, x, pool)
        size, shape = self.codebook.n_clusters, (values_of(x).shape[0], values_of(x).shape[2:].numel())
        words, centers = self.codebook.nearest(rows, 1).view(shape), self._centers(rows.dtype)
        slots = words + size * (pool.locate(x)[0].view(shape) % pool.tiles)  # Padding has no weight, wherever it goes.

        sets, weights = self.codebook.embed(rows).reshape(*shape, rows.shape[1]), None
        if isinstance(x, Keypoints):
            weights = x.weights.to(rows.dtype)
        sums = _residual_sums(sets, centers, words, slots, weights, count=pool.tiles * size)
        return sums.view(shape[0] * pool.tiles, size * rows.shape[1])

    def _dense(self, rows: Tensor) -> Tensor:
        if self.soft:
            return super()._dense(rows)
        chosen = self.codebook.nearest(rows, 1) == torch.arange(self.codebook.n_clusters, device=rows.device)
        return (chosen[:, :, None] * (self.codebook.embed(rows)[:, None] - self._centers(rows.dtype))).flatten(1)

    def _centers(self, dtype: torch.dtype) -> Tensor:
        return self.codebook.embed(self.codebook.centers.to(dtype))

    def _gates(self, dtype: torch.dtype) -> Gates:
        self.check_fitted()
        return Gates(self.origin.to(dtype), self.weight.to(dtype), self.bias.to(dtype))

    def _codes(self, sums: Tensor, origin: Tensor) -> Tensor:
        return torch.addcmul(sums[..., :-1], sums[..., -1:], origin - self._centers(sums.dtype)).flatten(1)

    def _fit(self, stream: Stream) -> None:
        super()._fit(stream)
        if self.soft:
            self._fit_gates()

    def _fit_gates(self) -> None:
        centers = self.codebook.embed(self.codebook.centers)
        self.set_fitted(**gaussian_gates(centers, self.sharpness or default_sharpness(self.codebook))._asdict())


class FisherVector(ResidualEncoder):
    """The gradient of a mixture's log-likelihood in its means and deviations: `(B, D, ...)` to `(B, 2 * K * D, ...)`.

    Use it in `BagOfWords`. With `Normalize("power")` after that, it is the improved Fisher vector.

    Args:
        codebook: A `GaussianMixture`. Its covariances are diagonal, so decorrelate the descriptors with `PCA` first.

    Example:
        >>> descriptors = torch.rand(4, 16, 9, 9)
        >>> BagOfWords(FisherVector(GaussianMixture(5))).fit(descriptors)(descriptors).shape
        torch.Size([4, 160])
    """

    codebook: GaussianMixture

    def __init__(self, codebook: GaussianMixture) -> None:
        if not isinstance(codebook, GaussianMixture):
            raise TypeError(
                f"FisherVector expects a GaussianMixture as its codebook, got {type(codebook).__name__}; "
                "use VLAD for words without variances, or in the program, codebook=mixture"
            )
        super().__init__(codebook)

    def _gates(self, dtype: torch.dtype) -> Gates:
        return self.codebook.gates(dtype)

    def _codes(self, sums: Tensor, origin: Tensor) -> Tensor:
        mixture, dimension = self.codebook, origin.shape[0]
        means, variances = mixture.centers.to(sums.dtype) - origin, mixture.variances.to(sums.dtype)
        gain = mixture.weights.to(sums.dtype).rsqrt()[:, None]
        values, squares, mass = sums.split([dimension, dimension, 1], -1)
        first = torch.addcmul(values, mass, -means)
        second = torch.addcmul(torch.addcmul(squares, values + first, -means), mass, -variances)
        return torch.cat([first * (gain * variances.rsqrt()), second * (gain * 0.5**0.5 / variances)], 1).flatten(1)


@op()
def _residual_sums(
    sets: Tensor, centers: Tensor, words: Tensor, slots: Tensor, weights: Tensor | None, *, count: int
) -> Tensor:
    """Add the differences of `(B, N, D)` from their words up in `count` slots for each set, as `(B * count, D)`."""

    def of_chunk(sets: Tensor, words: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
        differences = sets.flatten(0, 1) - centers.index_select(0, words.flatten())
        differences = differences if weights is None else differences * weights.flatten()[:, None]
        firsts = torch.arange(sets.shape[0], device=sets.device)[:, None] * count
        return reduce_by(differences, (firsts + slots).flatten(), sets.shape[0] * count)

    return map_chunks(of_chunk, sets, words, slots, weights, floats_each=(2 * sets.shape[1] + count) * sets.shape[2])
