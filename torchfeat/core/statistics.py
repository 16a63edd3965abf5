"""The three ways in which a fit reads a stream: moments, a bounded sample, and all vectors.

Over ranks, each gives every rank the result for the data of all.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchfeat._runtime import chunk_length, empty
from torchfeat._runtime.policy import share_read
from torchfeat.core.checks import check_features, check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.shards import Rows, present
from torchfeat.core.streams import Stream

_STRIP, _FAR_ABOVE = 48, 1e-3


class Moments(NamedTuple):
    """The count of some rows, their mean `(D,)`, and their scatter about it: `(D, D)`, or its diagonal."""

    samples: int
    mean: Tensor
    scatter: Tensor
    dtype: torch.dtype
    """The type of the rows. The moments themselves are float64."""


def moments(
    batches: Iterable[Tensor], *, diagonal: bool = False, used: Callable[[Tensor], int] | None = None
) -> Moments:
    """Accumulate the moments of batches of rows in float64, in memory that does not grow.

    Sums are taken about the mean of the first rows, so data far from the origin loses nothing to cancellation.
    If only the scatter's leading eigenvalues matter, `used` tells from all of them, largest first, how many do.
    """
    rows = Rows.of(batches)
    own = rows.ranks.each(lambda: _own_moments(rows.own, diagonal, used))
    # The scatters are summed, not gathered.
    parts = present(rows.ranks.gather(own[0]._replace(scatter=own[0].mean) if own else None))
    if rows.ranks.size == 1:
        return own[0]
    for part in parts:
        check_features("fit", part.mean[None], len(parts[0].mean))
    samples = sum(part.samples for part in parts)
    mean = parts[0].mean + sum((part.mean - parts[0].mean) * (part.samples / samples) for part in parts)
    scatter = mean.new_zeros(len(mean) if diagonal else (len(mean), len(mean)))
    for part in own:
        shift = part.mean - mean
        scatter += part.scatter + part.samples * (shift.square() if diagonal else shift.outer(shift))
    return Moments(samples, mean, rows.ranks.total(scatter), parts[0].dtype)


def _own_moments(batches: Iterable[Tensor], diagonal: bool, used: Callable[[Tensor], int] | None) -> list[Moments]:
    """Return the moments of this rank's rows, or nothing if it has none."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return []
    dimension = first.shape[1]
    length = max(256 if diagonal else 2048, chunk_length(4 * dimension, first.device))
    origin = first[:length].mean(0, dtype=torch.float64).to(torch.promote_types(first.dtype, torch.float32))
    samples, total = 0, origin.new_zeros(dimension, dtype=torch.float64)
    products = total.new_zeros(dimension if diagonal else (dimension, dimension))
    shortcut = _Shortcut(used)
    for batch in itertools.chain([first], batches):
        check_features("fit", batch, dimension)
        for rows in batch.split(length):
            centered = rows - origin if shortcut.is_open else None
            if centered is None or not shortcut.suits(part := _upper_products(centered), len(rows)):
                centered = rows.to(torch.float64, copy=True).sub_(origin)
                part = centered.square().sum(0) if diagonal else _upper_products(centered)
            samples += len(rows)
            total += centered.sum(0)
            products += part
            if not diagonal and rows.is_cpu and first.dtype == torch.float32:
                shortcut.review(samples, total, products)
    shift = total / samples
    scatter = products - total * shift if diagonal else _mirrored(products) - total.outer(shift)
    return [Moments(samples, origin + shift, scatter, first.dtype)]


class _Shortcut:
    """Decides when a chunk's products may be taken in float32, which on a CPU is twice as fast.

    Their rounding is 1e-7 of each feature's variance. It is harmless where every direction that matters holds far more
    than that, as long as the chunk is not much larger than the data before it. Other data stays in float64.
    """

    def __init__(self, used: Callable[[Tensor], int] | None) -> None:
        self.is_open, self._used, self._reviewed = False, used, 256

    def review(self, samples: int, total: Tensor, products: Tensor) -> None:
        """Look at the data so far, each time that it has grown severalfold."""
        if samples < max((64 if self.is_open else 8) * self._reviewed, 4 * len(total)):
            return
        scatter = _mirrored(products) - total.outer(total / samples)
        squares = products.diagonal().clamp(min=1e-20 * samples)  # About the origin, which is what rounding sees.
        margin = torch.where(products.diagonal() > 0, -_FAR_ABOVE * squares, 1.0)
        self.is_open = not torch.linalg.cholesky_ex(scatter + margin.diag()).info
        if not self.is_open and self._used:
            values, squares = torch.linalg.eigvalsh(scatter).flip(0), squares.mean().expand_as(squares)
            self.is_open = bool(values[: self._used(values)][-1] > _FAR_ABOVE * squares[0])
        self._weights, self._reviewed = samples / squares / len(total), samples

    def suits(self, products: Tensor, count: int) -> bool:
        """Tell whether a chunk has the scale of the data before it. If not, the shortcut closes until a review."""
        self.is_open = bool(products.diagonal().double() @ self._weights <= 16 * count)
        return self.is_open


def gram(rows: Tensor) -> Tensor:
    """Return `rows.T @ rows`, for little more than half the work."""
    return _mirrored(_upper_products(rows))


def _upper_products(rows: Tensor) -> Tensor:
    """Return a matrix whose upper triangle is that of `rows.T @ rows`."""
    count, dimension = rows.shape
    if not rows.is_cpu or dimension < 2 * _STRIP:
        return rows.T @ rows
    # BLAS shares a small result badly among threads, so each gets rows of its own.
    threads = torch.get_num_threads()
    parts = rows.unflatten(0, (threads if dimension <= 512 and count % threads == 0 else 1, -1))
    products, width = rows.new_zeros(dimension, dimension), max(_STRIP, -(-dimension // 128) * 16)
    for start in range(0, dimension, width):
        torch.sum(parts.mT[:, start : start + width] @ parts[..., start:], 0, out=products[start:, start:][:width])
    return products


def _mirrored(upper: Tensor) -> Tensor:
    return upper.triu() + upper.triu(1).T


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
    rows = Rows.of(batches)
    ranks = rows.ranks
    own, seen = ranks.each(lambda: _reservoir(rows.own, size, [seed, ranks.rank] if ranks.rank else seed))
    counts = ranks.gather(seen or None)
    total = sum(present(counts))
    if ranks.size == 1:
        return own[0]
    # How many rows of a uniform sample of all each rank would hold.
    random, sizes = np.random.default_rng([seed, ranks.size]), np.array([each or 0 for each in counts])
    if total < 10**9:
        shares = random.multivariate_hypergeometric(sizes, min(size, total))
    else:  # That is NumPy's limit, and drawing with replacement is the same there.
        shares = np.minimum(random.multinomial(size, sizes / total), sizes)
    chosen = [each[torch.from_numpy(random.permutation(len(each))[: shares[ranks.rank]])] for each in own]
    parts = [part for each in ranks.gather(chosen) for part in each]
    for part in parts:
        check_features("fit", part, parts[0].shape[1])
    return torch.cat(parts)


def _reservoir(batches: Iterable[Tensor], size: int, seed: int | list[int]) -> tuple[list[Tensor], int]:
    """Return a sample of this rank's rows, or nothing if it has none, and their number."""
    random = np.random.default_rng(seed)
    reservoir, seen = None, 0
    for rows in batches:
        check_features("fit", rows, None if reservoir is None else reservoir.shape[1])
        if room := min(size - min(seen, size), len(rows)):
            capacity = min(size, round((seen + room) * 2 / share_read()))
            reservoir = _with_room(reservoir, rows, seen, capacity, seen + room)
            reservoir[seen : seen + room] = rows[:room]
        seen, rows = seen + len(rows), rows[room:]
        if reservoir is None or not len(rows):
            continue
        slots = (random.random(len(rows)) * np.arange(seen - len(rows) + 1, seen + 1)).astype(np.int64)
        latest_first = np.flatnonzero(slots < size)[::-1]
        slots, winners = np.unique(slots[latest_first], return_index=True)
        source, target = (torch.from_numpy(index).to(rows.device) for index in (latest_first[winners], slots))
        reservoir.index_copy_(0, target, rows.index_select(0, source))
    return ([] if reservoir is None else [reservoir[:seen]]), seen


def _with_room(reservoir: Tensor | None, like: Tensor, filled: int, capacity: int, needed: int) -> Tensor:
    """Return the reservoir if it has the `needed` rows, and else a copy of its `filled` ones with more `capacity`."""
    if reservoir is not None and len(reservoir) >= needed:
        return reservoir
    larger = empty((capacity, like.shape[1]), like)
    if reservoir is not None:
        larger[:filled] = reservoir[:filled]
    return larger


def collect(stream: Stream, owner: object, check: Callable[[object, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Gather all vectors `(N, D)`, and their labels as `check` returns them."""
    vectors: list[Tensor] = []
    labels: list[Tensor] = []
    for x, y in labelled(stream, owner):
        check_vectors(owner, x, vectors[0].shape[1] if vectors else None)
        vectors.append(to_float(x).clone())
        labels.append(check(owner, y).to(x.device, copy=True))
    return torch.cat(vectors), torch.cat(labels)


def labelled(stream: Stream, owner: object) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each batch with its labels, which it must have."""
    for x, y in stream:
        if y is None:
            raise ValueError(f"{type(owner).__name__} needs labels; call fit(x, labels), or let batches be (x, y)")
        yield x, y


def class_labels(owner: object, y: Tensor) -> Tensor:
    """Return labels as int64, if they are whole numbers `(B,)`."""
    if y.ndim != 1 or (y.is_floating_point() and not y.eq(y.long()).all()):
        raise ValueError(
            f"{type(owner).__name__}'s labels must be whole numbers of shape (B,), got {y.dtype} of shape "
            f"{tuple(y.shape)}"
        )
    return y.long()


def targets(owner: object, y: Tensor) -> Tensor:
    """Return labels as float64 `(B, Q)`, if they are one or several finite numbers a sample."""
    if y.ndim > 2 or not y.numel() or not y.isfinite().all():
        raise ValueError(
            f"{type(owner).__name__}'s labels must be (B,) or (B, Q) without NaN or infinity, got {tuple(y.shape)}"
        )
    return y.detach().double().reshape(len(y), -1)
