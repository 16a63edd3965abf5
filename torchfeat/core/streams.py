"""Training data as a stream of batches that can be read several times."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from torchfeat._runtime import chunk_length
from torchfeat._runtime.policy import reading, share_read
from torchfeat.core.keypoints import Keypoints, values_of, without_padding
from torchfeat.core.layout import to_float, to_rows
from torchfeat.core.ranks import ALONE

REPLAY_BYTES = 256 << 20
"""The most that a stream keeps in memory to avoid computing its batches again."""

_EXCERPT_ELEMENTS, _EXCERPT_SAMPLES = 1 << 21, (4, 512)

T = TypeVar("T")


@runtime_checkable
class Excerptable(Protocol):
    """A loader that can give a small one like itself."""

    def excerpt(self) -> Iterable[Any]:
        """Return a few of the samples, from all over the data."""


class NoDataError(ValueError):
    """A stream has no samples. That is no error for the shard of one rank."""

    def __init__(self, message: str = "the training data is empty; fit needs at least one sample") -> None:
        super().__init__(message)


class Batch(NamedTuple):
    """Samples, and their labels if there are any."""

    x: Tensor
    """Or `Keypoints`, which a fit reads through `Stream.rows`."""
    y: Tensor | None


class Stream:
    """A re-iterable of batches. A pass that meets no sample, NaN or infinity raises an error."""

    ranks = ALONE
    """The processes over which the data is spread. `shards` says what that changes."""

    def __init__(self, batches: Callable[[], Iterator[Batch]], *, once: bool = False, in_memory: bool = False) -> None:
        self._batches = batches
        self.once = once
        """Whether the data is an iterator, which a pass uses up."""
        self._in_memory = in_memory

    @classmethod
    def of(cls, data: Any, labels: Any = None, device: torch.device | None = None) -> "Stream":
        """Wrap a tensor with its labels, or an iterable whose batches are `x` or `(x, y)`, to arrive on `device`."""
        if isinstance(data, Keypoints):
            data, labels = [(data, labels)], None
        in_memory = isinstance(data, Tensor | np.ndarray)
        if not in_memory and (isinstance(data, str) or not (isinstance(data, Iterable) or hasattr(data, "__len__"))):
            raise TypeError(f"fit expects a tensor or an iterable of batches, got {type(data).__name__}")
        if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
            raise TypeError(f"fit expects batches, got a {type(data).__name__} of samples; wrap it in a DataLoader")
        if not in_memory and labels is not None:
            raise ValueError("labels can go beside a tensor only; let each batch be a pair (x, y) instead")

        def batches() -> Iterator[Batch]:
            for x, y in _cut(data, labels, device) if in_memory else _read(data):
                yield Batch(x.to(device, non_blocking=device is not None), y)

        return cls(lambda: _checked(batches()), once=isinstance(data, Iterator), in_memory=in_memory)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()

    @property
    def own(self) -> "Stream":
        """The part of the data that this process holds."""
        return self

    def map(self, function: Callable[[Tensor], Tensor]) -> "Stream":
        """Return the stream of `function(x)`, computed anew in each pass."""
        return Stream(lambda: _checked(Batch(function(x), y) for x, y in self), once=self.once)

    def rows(self) -> Iterable[Tensor]:
        """Yield each batch as floating point rows `(N, D)`. The padding of keypoints is left out."""
        found = False
        for batch in self:
            if isinstance(batch.x, Keypoints):
                if len(rows := batch.x.rows()):
                    found = True
                    yield to_float(rows)
                continue
            if batch.x.ndim < 2:
                raise ValueError(f"fit expects features on axis 1, got shape {tuple(batch.x.shape)}; add that axis")
            if not batch.x.numel():
                raise ValueError(f"fit expects samples that hold values, got shape {tuple(batch.x.shape)}")
            found = True
            yield to_float(to_rows(batch.x))
        if not found:
            raise NoDataError("no training image has a keypoint; lower the detector's threshold, or use DenseSIFT")

    def for_several_passes(self) -> "Stream":
        """Return `replayed()`, unless the data can be read only once."""
        if self.once:
            raise TypeError(
                "several stages have to read the training data, but an iterator can be read only once; "
                "pass a tensor, a list of batches or a DataLoader"
            )
        return self.replayed()

    def replayed(self) -> "Stream":
        """Return a stream that computes its batches once if they fit in `REPLAY_BYTES`, and in each pass if not."""
        if self._in_memory:
            return self
        source: Iterable[Batch] = self

        def batches() -> Iterator[Batch]:
            nonlocal source
            if isinstance(source, list):
                yield from in_turn(source)
                return
            kept: list[Batch] | None = []
            size = 0
            for batch in source:
                size += batch.x.nbytes
                if size > REPLAY_BYTES * share_read():
                    kept = None
                if kept is not None:
                    # Copied, since a loader may fill one buffer again and again.
                    kept.append(Batch(batch.x.clone(), None if batch.y is None else batch.y.clone()))
                yield batch
            if kept is not None:
                source = kept

        return Stream(batches, once=self.once)


def _cut(data: Tensor | np.ndarray, labels: Any, device: torch.device | None) -> Iterator[Batch]:
    y, first = _labels_of(data, labels), _tensor(data[:1])
    length = chunk_length(first.numel(), device or first.device)
    for start in reading(range(0, len(data), length), len(data) * first.numel(), lambda _: length * first.numel()):
        yield Batch(_tensor(data[start : start + length]), None if y is None else y[start : start + length])


def _read(loader: Any) -> Iterator[Batch]:
    for item in in_turn(loader):
        item = (item,) if isinstance(item, Keypoints) else item
        if isinstance(item, tuple | list) and len(item) not in (1, 2):
            raise ValueError(f"each batch must be x or a pair (x, y), got a sequence of {len(item)}")
        x, y = _pair(*item) if isinstance(item, tuple | list) else _pair(item)
        if len(values_of(x)):
            yield Batch(x, y)


def in_turn(items: Iterable[T]) -> Iterable[T]:
    """Return tensors, or batches that begin with one, so that a job knows their whole size if they are in a list."""
    return reading(items, sum(map(_elements, items)), _elements) if isinstance(items, list | tuple) else items


def _elements(item: object) -> int:
    return _elements(item[0]) if isinstance(item, tuple | list) and item else math.prod(getattr(item, "shape", [0]))


def excerpt(data: Any, labels: Any) -> tuple[Any, Any] | None:
    """Return a little of some data and its labels, if that can be had without iterating over a loader."""
    if isinstance(data, Tensor | np.ndarray):
        count = _EXCERPT_ELEMENTS // max(1, math.prod(data.shape[1:]))
        step = max(1, len(data) // min(max(count, _EXCERPT_SAMPLES[0]), _EXCERPT_SAMPLES[1]))
        return data[::step], None if labels is None else labels[::step]
    return (data.excerpt(), None) if isinstance(data, Excerptable) else None


def _pair(x: Any, y: Any = None) -> tuple[Any, Tensor | None]:
    if isinstance(x, Keypoints):
        return Keypoints(*[each.detach() for each in x]), _labels_of(x.weights, y)
    labels = _labels_of(x, y)
    return _tensor(x), labels


def _tensor(x: Tensor | np.ndarray) -> Tensor:
    return x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.require(x, requirements=["C", "W"]))


def _labels_of(x: Any, y: Any) -> Tensor | None:
    """Check a batch, and return any labels as a tensor."""
    if not isinstance(x, Tensor | np.ndarray) or x.ndim == 0:
        raise TypeError(f"each batch must be a tensor with samples on axis 0, got {type(x).__name__}; use a DataLoader")
    if y is not None:
        try:
            y = torch.as_tensor(y)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError("labels must be numbers; replace each class name by its index") from None
        if y.shape[:1] != x.shape[:1]:
            raise ValueError(f"expected one label for each of {len(x)} samples, got labels of shape {tuple(y.shape)}")
    return y


def _checked(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Pass batches on, and read the verdict back only after 1, 2, 4, ... of them, so that a GPU seldom waits."""
    count, flaw = 0, torch.zeros(())
    for count, batch in enumerate(batches, 1):
        if (values := without_padding(batch.x)).is_floating_point():
            flaw = flaw + values.sum(dtype=torch.promote_types(values.dtype, torch.float32)) * 0
        if count.bit_count() == 1 and flaw.isnan():
            break
        yield batch
    if flaw.isnan():
        raise ValueError("the training data holds NaN or infinity; remove or repair those samples")
    if count == 0:
        raise NoDataError
