"""Encoders that give each descriptor's unit of weight to words of a codebook."""

import functools

import torch
from torch import Tensor

from torchfeat._runtime import chunks, map_chunks, recomputed
from torchfeat.codebooks.codebook import Codebook
from torchfeat.codebooks.gates import Gates
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.keypoints import Keypoints, weigh
from torchfeat.core.numerics import TINY, linear, reduce_by
from torchfeat.core.streams import Stream
from torchfeat.distances.search import search, squared_distances_to
from torchfeat.encoding.encoder import Encoder
from torchfeat.encoding.pyramid import SpatialPyramid

_SHARPNESS_A_SPACING = 2.0


class Assignment(Encoder):
    """Codes with one number a word, of which few are not zero: `(B, D, ...)` to `(B, K, ...)`."""

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the words `(N, k)` of rows `(N, D)`, and their weights `(N, k)`."""
        raise NotImplementedError

    def aggregate(self, rows: Tensor, x: Tensor | Keypoints, pool: SpatialPyramid) -> Tensor:
        words, weights = self.encode(rows)
        return self._scatter(words, weigh(weights, x), *pool.locate(x), pool.reduce)[:-1]

    def _scatter(self, words: Tensor, weights: Tensor, tiles: Tensor, count: int, reduce: str) -> Tensor:
        """Pool codes that are not negative into `(count, K)`."""
        size = self.codebook.n_clusters
        slots = words + size * tiles[:, None]
        return reduce_by(weights.flatten(), slots.flatten(), count * size, reduce).view(count, size)

    def _dense(self, rows: Tensor) -> Tensor:
        words, weights = self.encode(rows)
        return weights.new_zeros(rows.shape[0], self.codebook.n_clusters).scatter(1, words, weights)


class HardAssignment(Assignment):
    """Give weight 1 to the nearest word. It has no gradient; `SoftAssignment` is its differentiable form.

    Example:
        >>> HardAssignment(KMeans.from_centers(torch.tensor([[0.0], [1.0]])))(torch.tensor([[0.8]]))
        tensor([[0., 1.]])
    """

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        # Ones, except that a descriptor with NaN in it does not pass for a word.
        return self.codebook.nearest(rows, 1), rows.detach().sum(1, keepdim=True) * 0 + 1


class SoftAssignment(Assignment):
    """Share weight 1 among words in proportion to exp(-sharpness * squared distance).

    Args:
        codebook: The words. With a cosine codebook, distances are those between vectors of length 1.
        neighbors: How many of the nearest words get a share. `None` means all.
        sharpness: By default `fit` sets it to 2 / s, where s is the median squared distance from a word to the next. So
            it suits features of any scale.

    Example:
        >>> SoftAssignment(KMeans.from_centers(torch.tensor([[0.0], [1.0], [9.0]])), 2)(torch.tensor([[0.5]]))
        tensor([[0.5000, 0.5000, 0.0000]])
    """

    fitted_sharpness: Tensor

    def __init__(self, codebook: Codebook, neighbors: int | None = 5, *, sharpness: float | None = None) -> None:
        super().__init__(codebook)
        self.neighbors = None if neighbors is None else check_int("neighbors", neighbors)
        self.sharpness = None if sharpness is None else check_float("sharpness", sharpness)
        self._all_words = self.neighbors is None or self.neighbors >= codebook.n_clusters
        if sharpness is None:
            self.register_fitted("fitted_sharpness")
            if codebook.is_fitted:
                self.set_fitted(fitted_sharpness=default_sharpness(codebook))

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        embed, size = self.codebook.embed, self.codebook.n_clusters
        words = self.codebook.nearest(rows, min(self.neighbors or size, size))
        distances = squared_distances_to(embed(rows), embed(self.codebook.centers.to(rows.dtype)), words)
        # Words go on axis 0, because a softmax along so short a last axis is not vectorised.
        return words, (distances.T.contiguous() * -self._sharpness()).softmax(0).T

    def aggregate(self, rows: Tensor, x: Tensor | Keypoints, pool: SpatialPyramid) -> Tensor:
        if not self._all_words:
            return super().aggregate(rows, x, pool)
        tiles, count = pool.locate(x)

        def pooled(centers: Tensor, rows: Tensor, tiles: Tensor, *weights: Tensor) -> Tensor:
            codes = self._over_all(rows, centers)
            return reduce_by(codes * weights[0][:, None] if weights else codes, tiles, count, pool.reduce)

        each_row = [rows, tiles, x.weights.flatten().to(rows.dtype)] if isinstance(x, Keypoints) else [rows, tiles]
        pieces = chunks(*each_row, floats_each=2 * self.codebook.n_clusters, min_length=count)
        parts = (recomputed(pooled, self.codebook.centers, *piece) for piece in pieces)
        return functools.reduce(torch.add if pool.reduce == "sum" else torch.maximum, parts)[:-1]

    def _dense(self, rows: Tensor) -> Tensor:
        if not self._all_words:
            return super()._dense(rows)
        centers = self.codebook.centers
        return map_chunks(lambda piece: self._over_all(piece, centers), rows, floats_each=2 * centers.shape[0])

    def _over_all(self, rows: Tensor, centers: Tensor) -> Tensor:
        origin, weight, bias = gaussian_gates(self.codebook.embed(centers.to(rows.dtype)), self._sharpness())
        return linear(self.codebook.embed(rows) - origin, weight, bias).softmax(1)

    def _sharpness(self) -> Tensor | float:
        self.check_fitted()
        return self.sharpness or self.fitted_sharpness

    def _fit(self, stream: Stream) -> None:
        super()._fit(stream)
        if self.sharpness is None:
            self.set_fitted(fitted_sharpness=default_sharpness(self.codebook))


def gaussian_gates(centers: Tensor, sharpness: Tensor | float) -> Gates:
    """Return the gates that share a row in proportion to exp(-sharpness * squared distance)."""
    # A row's own length shifts all its distances alike, and so drops out of the softmax.
    origin = centers.detach().mean(0)
    centers = centers - origin
    return Gates(origin, 2 * sharpness * centers, -sharpness * centers.square().sum(1))


def default_sharpness(codebook: Codebook) -> Tensor:
    """Return 2 / s, where s is the median squared distance from a word to the next."""
    centers = codebook.embed(codebook.centers.detach())
    some = centers[:: -(-len(centers) // 1024)]
    spacings = (some - centers[search(some, centers, min(2, len(centers)))[:, -1]]).square().sum(1)
    spacings = spacings[spacings > TINY]  # A sharpness that told nearer words apart would overflow.
    spacing = spacings.sort().values[len(spacings) // 2] if len(spacings) else centers.new_ones(())
    return _SHARPNESS_A_SPACING / spacing
