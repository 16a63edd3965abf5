"""Encoders that give each descriptor's unit of weight to words of a codebook."""

import functools

import torch
from torch import Tensor

from torchfeat.codebooks.codebook import Codebook
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.chunks import chunk_length, map_chunks
from torchfeat.core.fusion import recomputed
from torchfeat.core.layout import from_rows
from torchfeat.core.numerics import linear, reduce_by
from torchfeat.core.stage import Stage
from torchfeat.core.streams import Stream
from torchfeat.distances.search import search, squared_distances_to

_SHARPNESS_A_SPACING = 2.0


class Encoder(Stage):
    """Codes over the K words of a codebook: `(B, D, ...)` to `(B, K, ...)`.

    A subclass defines `encode`. `BagOfWords` calls `aggregate`, which never builds the map that `forward` returns.
    """

    def __init__(self, codebook: Codebook) -> None:
        super().__init__()
        if not isinstance(codebook, Codebook):
            raise TypeError(f"{type(self).__name__} expects a codebook such as KMeans(200), got {codebook!r}")
        self.codebook = codebook

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the words `(N, k)` of rows `(N, D)`, and their weights `(N, k)`, which are not negative."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return from_rows(self._dense(self.codebook.rows(x)), x).to(self.result_type(x))

    def aggregate(self, rows: Tensor, cells: Tensor, count: int, reduce: str) -> Tensor:
        """Return the `"sum"` or `"max"` `(count, K)` of the codes of the rows in each cell."""
        words, weights = self.encode(rows)
        size = self.codebook.n_clusters
        slots = words + size * cells[:, None]
        return reduce_by(weights.flatten(), slots.flatten(), count * size, reduce).view(count, size)

    def _dense(self, rows: Tensor) -> Tensor:
        words, weights = self.encode(rows)
        return weights.new_zeros(rows.shape[0], self.codebook.n_clusters).scatter(1, words, weights)

    def _fit(self, stream: Stream) -> None:
        if self.codebook.learns:
            self.codebook._fit(stream)


class HardAssignment(Encoder):
    """Give weight 1 to the nearest word. It has no gradient; `SoftAssignment` is its differentiable form.

    Example:
        >>> HardAssignment(KMeans.from_centers(torch.tensor([[0.0], [1.0]])))(torch.tensor([[0.8]]))
        tensor([[0., 1.]])
    """

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        # Ones, except that a descriptor with NaN in it does not pass for a word.
        return self.codebook.nearest(rows, 1), rows.detach().sum(1, keepdim=True) * 0 + 1


class SoftAssignment(Encoder):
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
                self._fit_sharpness()

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        embed, size = self.codebook.embed, self.codebook.n_clusters
        words = self.codebook.nearest(rows, min(self.neighbors or size, size))
        distances = squared_distances_to(embed(rows), embed(self.codebook.centers.to(rows.dtype)), words)
        # Words go on axis 0, because a softmax along so short a last axis is not vectorised.
        return words, (distances.T.contiguous() * -self._sharpness()).softmax(0).T

    def aggregate(self, rows: Tensor, cells: Tensor, count: int, reduce: str) -> Tensor:
        if not self._all_words:
            return super().aggregate(rows, cells, count, reduce)

        def pooled(rows: Tensor, cells: Tensor, centers: Tensor) -> Tensor:
            return reduce_by(self._over_all(rows, centers), cells, count, reduce)

        if torch.compiler.is_compiling():
            return pooled(rows, cells, self.codebook.centers)
        length = max(count, chunk_length(2 * self.codebook.n_clusters, rows.device))
        pieces = zip(rows.split(length), cells.split(length), strict=True)
        parts = (recomputed(pooled, *piece, self.codebook.centers) for piece in pieces)
        return functools.reduce(torch.add if reduce == "sum" else torch.maximum, parts)

    def _dense(self, rows: Tensor) -> Tensor:
        if not self._all_words:
            return super()._dense(rows)
        centers = self.codebook.centers
        return map_chunks(lambda piece: self._over_all(piece, centers), rows, floats_each=2 * centers.shape[0])

    def _over_all(self, rows: Tensor, centers: Tensor) -> Tensor:
        # A row's own length shifts all its distances alike, and so drops out of the softmax.
        centers = self.codebook.embed(centers.to(rows.dtype))
        origin = centers.detach().mean(0)
        centers, sharpness = centers - origin, self._sharpness()
        logits = linear(
            self.codebook.embed(rows) - origin, 2 * sharpness * centers, -sharpness * centers.square().sum(1)
        )
        return logits.softmax(1)

    def _sharpness(self) -> Tensor | float:
        self.check_fitted()
        return self.sharpness or self.fitted_sharpness

    def _fit(self, stream: Stream) -> None:
        super()._fit(stream)
        if self.sharpness is None:
            self._fit_sharpness()

    def _fit_sharpness(self) -> None:
        centers = self.codebook.embed(self.codebook.centers.detach())
        some = centers[:: -(-len(centers) // 1024)]
        spacings = (some - centers[search(some, centers, min(2, len(centers)))[:, -1]]).square().sum(1)
        spacings = spacings[spacings > 0]
        spacing = spacings.sort().values[len(spacings) // 2] if len(spacings) else centers.new_ones(())
        self.set_fitted(fitted_sharpness=_SHARPNESS_A_SPACING / spacing)
