"""Locality-constrained linear coding (Wang et al. 2010), in the paper's fast form.

A descriptor x is written as the affine combination of its k nearest words that comes closest to it. With Z the k words
less x, and C = Z Z^T, the weights are (C + regularization * trace(C) I)^-1 1, scaled to sum to 1.
"""

import functools
import math

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks, op, recomputed
from torchfeat.codebooks.codebook import Codebook
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.numerics import TINY, no_autocast, reduce_by
from torchfeat.encoding.assignment import Assignment

MAX_NEIGHBORS = 64


class LLC(Assignment):
    """The weights that rebuild a descriptor from its nearest words. They sum to 1, and may be negative.

    The paper pools them by `SpatialPyramid(reduce="max")`, for a linear classifier.

    Args:
        codebook: The words. With a cosine codebook, descriptors and words are taken at length 1.
        neighbors: How many words take part.
        regularization: More of it makes the weights more even.

    Example:
        >>> LLC(KMeans.from_centers([[0.0], [4.0], [99.0]]), 2)(torch.tensor([[1.0]])).round(decimals=2)
        tensor([[0.7500, 0.2500, 0.0000]])
    """

    def __init__(self, codebook: Codebook, neighbors: int = 5, *, regularization: float = 1e-4) -> None:
        super().__init__(codebook)
        self.neighbors = check_int("neighbors", neighbors, high=MAX_NEIGHBORS)
        self.regularization = check_float("regularization", regularization, low=1e-6)

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        words = self.codebook.nearest(rows, min(self.neighbors, self.codebook.n_clusters))
        centers = self.codebook.embed(self.codebook.centers.to(rows.dtype))
        return words, _codes(self.codebook.embed(rows), centers, words, regularization=self.regularization)

    def _scatter(self, words: Tensor, weights: Tensor, tiles: Tensor, count: int, reduce: str) -> Tensor:
        if reduce == "sum":
            return super()._scatter(words, weights, tiles, count, reduce)
        # A negative weight is the maximum only where no descriptor of the tile gives that word 0.
        size, ones = self.codebook.n_clusters, torch.ones_like(words)
        slots = (words + size * tiles[:, None]).flatten()
        largest = reduce_by(weights.flatten(), slots, count * size, "max", -math.inf).view(count, size)
        voters = reduce_by(ones.flatten(), slots, count * size).view(count, size)
        return torch.where(voters < reduce_by(ones[:, 0], tiles, count)[:, None], largest.relu(), largest)


@op()
def _codes(rows: Tensor, centers: Tensor, words: Tensor, *, regularization: float) -> Tensor:
    weights = functools.partial(_weights, regularization=regularization)
    floats_each = words.shape[1] * (rows.shape[1] + words.shape[1])
    return map_chunks(
        lambda some, chosen: recomputed(weights, some, centers, chosen), rows, words, floats_each=floats_each
    )


def _weights(rows: Tensor, centers: Tensor, words: Tensor, *, regularization: float) -> Tensor:
    shifted = centers.index_select(0, words.flatten()).view(*words.shape, rows.shape[1]) - rows[:, None]
    with no_autocast(rows.device):
        gram = (shifted @ shifted.mT).permute(1, 2, 0).contiguous()
    identity = torch.eye(words.shape[1], dtype=rows.dtype, device=rows.device)[:, :, None]
    trace = (gram * identity).sum((0, 1))
    solution = _solve_for_ones(gram / torch.where(trace > TINY, trace, 1.0) + regularization * identity)
    return (solution / solution.sum(0)).T


def _solve_for_ones(matrices: Tensor) -> Tensor:
    """Solve A w = 1 for positive definite `(k, k, N)`, giving `(k, N)`.

    This is Gauss-Jordan elimination along all N systems at once. LAPACK would be called for one at a time.
    """
    system = torch.cat([matrices, torch.ones_like(matrices[:, :1])], 1)
    for _ in range(matrices.shape[0]):
        pivot = system[:1, 1:] / system[:1, :1]
        system = torch.cat([system[1:, 1:] - system[1:, :1] * pivot, pivot])  # After k turns the rows are in order.
    return system[:, 0]
