"""The three ways in which a fit reads a stream: moments, a bounded sample, and all vectors."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchfeat.core.checks import check_features, check_vectors
from torchfeat.core.chunks import chunk_length
from torchfeat.core.layout import to_float
from torchfeat.core.streams import Stream


class Moments(NamedTuple):
    """The count of some rows, their mean `(D,)`, and their scatter about it: `(D, D)`, or its diagonal."""

    samples: int
    mean: Tensor
    scatter: Tensor
    dtype: torch.dtype
    """The type of the rows. The moments themselves are float64."""


def moments(batches: Iterable[Tensor], *, diagonal: bool = False) -> Moments:
    """Accumulate the moments of batches of rows in float64, in memory that does not grow.

    Sums are taken about the mean of the first batch, so data far from the origin loses nothing to cancellation.
    """
    batches = iter(batches)
    first = next(batches)
    dimension, origin = first.shape[1], first.mean(0, dtype=torch.float64)
    samples, total = 0, torch.zeros_like(origin)
    products = origin.new_zeros(dimension if diagonal else (dimension, dimension))
    for batch in itertools.chain([first], batches):
        check_features("fit", batch, dimension)
        samples += len(batch)
        for rows in batch.split(max(256, chunk_length(8 * dimension, batch.device))):
            centered = rows.to(torch.float64, copy=True).sub_(origin)
            total += centered.sum(0)
            products += centered.square().sum(0) if diagonal else centered.T @ centered
    shift = total / samples
    scatter = products - (total * shift if diagonal else total.outer(shift))
    return Moments(samples, origin + shift, scatter, first.dtype)


def shrinkage_of(trace: float, sum_of_squares: float, dimension: int, samples: int) -> float:
    """Return the share of a covariance to replace by a sphere of equal trace, given the squares of its entries.

    This is the oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero (2010), in scikit-learn's form.
    """
    excess = (samples + 1) * (sum_of_squares - trace**2 / dimension)
    return min(1.0, (sum_of_squares + trace**2) / excess) if excess > 0 else 1.0


def shrunk_covariance(spread: Moments) -> Tensor:
    """Return a positive definite covariance, or its diagonal, however few the samples are."""
    covariance, dimension = spread.scatter / spread.samples, len(spread.mean)
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    trace = variances.sum().item()
    # The floor keeps the matrix positive definite once it is rounded to float32.
    floor = 1e-6 * dimension if covariance.ndim == 2 else 1e-6
    share = max(shrinkage_of(trace, covariance.square().sum().item(), dimension, spread.samples), floor)
    covariance *= 1 - share
    variances += share * (trace / dimension or 1.0)
    return covariance


def sample(batches: Iterable[Tensor], size: int, seed: int) -> Tensor:
    """Draw `size` rows uniformly from a stream of any length and order, or return all if there are no more.

    This is reservoir sampling: row t replaces a random one with probability size / (t + 1). The draws are made on the
    host, so they depend neither on the device nor on the batch sizes.
    """
    random = np.random.default_rng(seed)
    filling: list[Tensor] = []
    reservoir, seen, dimension = None, 0, None
    for rows in batches:
        check_features("fit", rows, dimension)
        dimension, room = rows.shape[1], max(0, size - seen)
        seen += len(rows)
        if reservoir is None:
            filling.append(rows[:room].clone())
            if seen < size:
                continue
            reservoir, filling, rows = torch.cat(filling), [], rows[room:]
        slots = (random.random(len(rows)) * np.arange(seen - len(rows) + 1, seen + 1)).astype(np.int64)
        latest_first = np.flatnonzero(slots < size)[::-1]
        slots, winners = np.unique(slots[latest_first], return_index=True)
        source, target = (torch.from_numpy(index).to(rows.device) for index in (latest_first[winners], slots))
        reservoir.index_copy_(0, target, rows.index_select(0, source))
    return torch.cat(filling) if reservoir is None else reservoir


def collect(stream: Stream, owner: object) -> tuple[Tensor, Tensor]:
    """Gather all vectors `(N, D)` and their whole-number labels `(N,)`."""
    vectors: list[Tensor] = []
    labels: list[Tensor] = []
    for x, y, _ in stream:
        check_vectors(owner, x, vectors[0].shape[1] if vectors else None)
        if y is None:
            raise ValueError(f"{type(owner).__name__} needs labels; call fit(x, labels), or let batches be (x, y)")
        if y.ndim != 1 or (y.is_floating_point() and not y.eq(y.long()).all()):
            raise ValueError(f"labels must be whole numbers of shape (B,), got {y.dtype} of shape {tuple(y.shape)}")
        vectors.append(to_float(x).clone())
        labels.append(y.to(x.device, torch.int64, copy=True))
    return torch.cat(vectors), torch.cat(labels)
