"""Training data of which each rank holds a shard.

Reading such a stream gives every rank the batches of all, so any fit is right over ranks as it stands. Only its `map`
runs apart. A fit that can add its results up reads the shard `own` instead, as `moments` and `sample` do.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from torch import Tensor
from torch.utils.data import DistributedSampler

from torchfeat.core.ranks import ALONE, Ranks
from torchfeat.core.streams import Batch, NoDataError, Stream

T = TypeVar("T")


class Rows:
    """Batches of rows `(N, D)` on all `ranks`, of which this one has `own`."""

    def __init__(self, own: Iterable[Tensor], ranks: Ranks) -> None:
        self.own, self.ranks = own, ranks

    @classmethod
    def of(cls, batches: Iterable[Tensor]) -> "Rows":
        """Take plain batches as all that there are."""
        return batches if isinstance(batches, Rows) else cls(batches, ALONE)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.own) if self.ranks.size == 1 else _of_all(self.own, self.ranks)


class SharedStream(Stream):
    """The shards of all `ranks`."""

    def __init__(self, shard: Stream, ranks: Ranks) -> None:
        super().__init__(lambda: _of_all(self.own, ranks), once=shard.once)
        self._shard, self.ranks = shard, ranks

    @property
    def own(self) -> Stream:
        return Stream(lambda: _if_any(self._shard), once=self.once)

    def map(self, function: Callable[[Tensor], Tensor]) -> Stream:
        return SharedStream(self._shard.map(function), self.ranks)

    def rows(self) -> Rows:
        return Rows(_if_any(self._shard.rows()), self.ranks)

    def replayed(self) -> Stream:
        return SharedStream(self._shard.replayed(), self.ranks)


def shared(shard: Stream, ranks: Ranks, loader: object = None) -> Stream:
    """Return the stream of all ranks' shards, less the samples that `loader` repeats to make them equally long."""
    if ranks.size == 1:
        return shard
    if isinstance(sampler := getattr(loader, "sampler", None), DistributedSampler):
        count = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
        return SharedStream(Stream(lambda: _first(shard, count)), ranks)
    return SharedStream(shard, ranks)


def present(results: Iterable[T | None]) -> list[T]:
    """Return the results of the ranks that had any data."""
    if found := [each for each in results if each is not None]:
        return found
    raise NoDataError


def _of_all(own: Iterable[T], ranks: Ranks) -> Iterator[T]:
    """Yield the first item of each rank, then the second of each, and so on."""
    items = iter(own)
    yield from present(ranks.together(lambda: next(items, None)))
    while found := [each for each in ranks.together(lambda: next(items, None)) if each is not None]:
        yield from found


def _if_any(items: Iterable[T]) -> Iterator[T]:
    with suppress(NoDataError):
        yield from items


def _first(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for x, y in batches:
        if count > 0:
            yield Batch(x[:count], None if y is None else y[:count])
        count -= len(x)
