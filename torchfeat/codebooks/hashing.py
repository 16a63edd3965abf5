"""Locality-sensitive hashing by random hyperplanes (Charikar 2002), to find near words without looking at all.

A vector's bucket in a table is the side of each hyperplane that it lies on. The planes are random among the directions
in which the words vary, and each halves the words. A bucket lists its own words, and is filled up with those that lie
just across its planes. So neighbouring buckets are probed once, when the tables are built, and every search costs the
same.
"""

import math
from typing import Self

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.codebooks.codebook import Codebook
from torchfeat.codebooks.groups import distances_in_groups, map_searches
from torchfeat.codebooks.kmeans import KMeans
from torchfeat.core.checks import check_int, check_seed
from torchfeat.core.numerics import linear
from torchfeat.core.stage import fit_part
from torchfeat.core.streams import Stream
from torchfeat.distances.ranking import smallest

MAX_BITS, MAX_ENTRIES = 16, 1 << 28

_BUCKETS_A_WORD = 4
"""In how many buckets of a table the default number of bits lists a word."""


class HashedCodebook(Codebook):
    """The words of another codebook, of which a search looks at `tables * bucket_size`.

    It stands in for `KMeans` under any encoder. `predict` searches by hashing, and `forward` gives the distances to all
    words. After training the words, call `rehash`.

    Args:
        codebook: What learns the words, or has them already. A number stands for `KMeans` with so many.
        tables: The number of hash tables. More find nearer words.
        bucket_size: The words in a bucket. A search for more neighbours than this is exact.
        bits: The hyperplanes of a table. By default a word is in about four of its buckets.
        seed: Decides the hyperplanes, and the words of a codebook that is given as a number.

    Example:
        >>> words = torch.randn(1000, 8)
        >>> HashedCodebook(KMeans.from_centers(words)).predict(words[:3] + 0.01)
        tensor([0, 1, 2])
    """

    planes: Tensor
    offsets: Tensor
    buckets: Tensor

    def __init__(
        self,
        codebook: Codebook | int = 4096,
        tables: int = 8,
        bucket_size: int = 32,
        *,
        bits: int | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(codebook, Codebook):
            codebook = KMeans(check_int("codebook, unless it is one such as KMeans(4096),", codebook), seed=seed)
        super().__init__(codebook.n_clusters, codebook.measure, codebook.trainable)
        self.codebook, self.seed = codebook, check_seed(seed)
        self.tables, self.bucket_size = check_int("tables", tables, high=256), check_int("bucket_size", bucket_size)
        self.bits = None if bits is None else check_int("bits", bits, high=MAX_BITS)
        self._length = min(self.bucket_size, self.n_clusters)
        self._bits = self.bits or min(round(math.log2(_BUCKETS_A_WORD * self.n_clusters / self._length)), MAX_BITS)
        if (entries := self.tables * self._length << self._bits) > MAX_ENTRIES:
            raise ValueError(f"the tables may have {MAX_ENTRIES:,} entries, got {entries:,}; use fewer tables or bits")
        self.register_fitted("planes")
        self.register_fitted("offsets")
        self.register_fitted("buckets", dtype=torch.int64)
        if codebook.is_fitted:
            self.rehash()

    @property
    def centers(self) -> Tensor:  # type: ignore[override]
        """`(K, D)`, the words."""
        return self.codebook.centers

    def nearest(self, rows: Tensor, k: int) -> Tensor:
        if k > self._length:
            return super().nearest(rows, k)
        words, planes, offsets = self.embed(self.centers), self.planes.to(rows.dtype), self.offsets.to(rows.dtype)
        powers = 2 ** torch.arange(self._bits, dtype=rows.dtype, device=rows.device)
        firsts = torch.arange(self.tables, device=rows.device) * 2**self._bits

        def look_up(rows: Tensor) -> Tensor:
            rows = self.embed(rows)
            sides = linear(rows, planes, offsets).view(rows.shape[0], self.tables, self._bits) > 0
            buckets = (sides * powers).sum(2).long() + firsts
            distances = distances_in_groups(rows, words, self.buckets, buckets)
            if k == 1:
                best = smallest(distances.flatten(1), k=1)
                return self.buckets[buckets.gather(1, best // self._length), best % self._length]
            best = smallest(distances.flatten(0, 1), k=k).view(*buckets.shape, k)
            return _distinct(self.buckets[buckets[..., None], best].flatten(1), distances.gather(2, best).flatten(1), k)

        return map_searches(look_up, rows, self.tables * self._length)

    def rehash(self) -> Self:
        """Build the tables for the words as they are now."""
        self.codebook.check_fitted()
        with self._fitting():
            words = self.embed(self.centers)
            planes = _random_planes(words, self.tables, self._bits, self.seed)
            heights = linear(words, planes)
            offsets = -heights.sort(0).values[(len(words) - 1) // 2 : len(words) // 2 + 1].mean(0)
            buckets = [_closest_words(each, self._length) for each in (heights + offsets).split(self._bits, 1)]
            self.set_fitted(planes=planes, offsets=offsets, buckets=torch.cat(buckets))
        return self

    def _fit(self, stream: Stream) -> None:
        fit_part(self.codebook, stream)
        self.rehash()


def _random_planes(words: Tensor, tables: int, bits: int, seed: int) -> Tensor:
    """Return normals `(tables * bits, D)`, along which the words have variance 1, and within a table no correlation."""
    centered = (words - words.mean(0)).double()
    covariance = centered.T @ centered / len(words)
    noise = torch.randn(tables, bits, words.shape[1], generator=torch.Generator().manual_seed(seed), device="cpu")
    normals = noise.to(covariance) @ covariance
    variances, axes = torch.linalg.eigh(normals @ covariance @ normals.mT)
    gains = (variances + 1e-6 * variances[:, -1:]).clamp(min=1e-60).rsqrt()
    return ((axes * gains[:, None]) @ axes.mT @ normals).flatten(0, 1).to(words.dtype)


def _closest_words(heights: Tensor, count: int) -> Tensor:
    """Return the `count` words for each of the 2^bits buckets, given the words' heights `(K, bits)` over the planes."""
    shifts = torch.arange(heights.shape[1], device=heights.device)
    sides = torch.arange(2 ** len(shifts), device=heights.device)[:, None] >> shifts & 1
    # A word's way to a bucket is the sum of its heights over the planes that it would have to cross.
    way_below_all = heights.relu().sum(1)
    return map_chunks(
        lambda some: linear(some, -heights, way_below_all).topk(count, largest=False).indices,
        sides.to(heights.dtype),
        floats_each=len(heights),
    )


def _distinct(words: Tensor, distances: Tensor, k: int) -> Tensor:
    """Return the `k` nearest different words of each row, where a word may be listed several times."""
    found, distances = [], distances.nan_to_num()
    for _ in range(k):
        found.append(words.gather(1, distances.argmin(1, keepdim=True)))
        distances = distances.masked_fill(words == found[-1], math.inf)
    return torch.cat(found, 1)
