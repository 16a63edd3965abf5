"""Training data as a stream of batches that can be read several times."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from torchfeat.core.chunks import chunk_length
from torchfeat.core.fusion import expecting
from torchfeat.core.keypoints import Keypoints, values_of, without_padding
from torchfeat.core.layout import to_float, to_rows
from torchfeat.core.ranks import ALONE

REPLAY_BYTES = 256 << 20
"""The most that a stream keeps in memory to avoid computing its batches again."""

_ENDLESS = 1e9
"""The repeats announced for a stream that does not tell its length: such streams are usually long."""


class NoDataError(ValueError):
    """A stream has no samples. That is no error for the shard of one rank."""

    def __init__(self, message: str = "the training data is empty; fit needs at least one sample") -> None:
        super().__init__(message)


class Batch(NamedTuple):
    """Samples, their labels if there are any, and how many batches of this size the whole stream amounts to."""

    x: Tensor
    """Or `Keypoints`, which a fit reads through `Stream.rows`."""
    y: Tensor | None
    repeats: float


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
            for x, y, repeats in _cut(data, labels, device) if in_memory else _read(data):
                yield Batch(x.to(device, non_blocking=device is not None), y, repeats)

        return cls(lambda: _checked(batches()), once=isinstance(data, Iterator), in_memory=in_memory)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()

    @property
    def own(self) -> "Stream":
        """The part of the data that this process holds."""
        return self

    def map(self, function: Callable[[Tensor], Tensor]) -> "Stream":
        """Return the stream of `function(x)`, computed anew in each pass."""

        def batches() -> Iterator[Batch]:
            for batch in self:
                with expecting(batch.repeats):
                    x = function(batch.x)
                yield batch._replace(x=x)

        return Stream(lambda: _checked(batches()), once=self.once)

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
                yield from source
                return
            kept: list[Batch] | None = []
            size = 0
            for batch in source:
                size += batch.x.nbytes
                if size > REPLAY_BYTES or (batch.repeats < _ENDLESS and batch.x.nbytes * batch.repeats > REPLAY_BYTES):
                    kept = None
                if kept is not None:
                    # Copied, since a loader may fill one buffer again and again.
                    kept.append(Batch(batch.x.clone(), None if batch.y is None else batch.y.clone(), batch.repeats))
                yield batch
            if kept is not None:
                source = kept

        return Stream(batches, once=self.once)


def _cut(data: Tensor | np.ndarray, labels: Any, device: torch.device | None) -> Iterator[Batch]:
    y, first = _labels_of(data, labels), _tensor(data[:1])
    length = chunk_length(first.numel(), device or first.device)
    for start in range(0, len(data), length):
        x = _tensor(data[start : start + length])
        yield Batch(x, None if y is None else y[start : start + length], len(data) / len(x))


def _read(loader: Any) -> Iterator[Batch]:
    for item in loader:
        item = (item,) if isinstance(item, Keypoints) else item
        if isinstance(item, tuple | list) and len(item) not in (1, 2):
            raise ValueError(f"each batch must be x or a pair (x, y), got a sequence of {len(item)}")
        x, y = _pair(*item) if isinstance(item, tuple | list) else _pair(item)
        if count := len(values_of(x)):
            yield Batch(x, y, announced(loader, count))


def announced(loader: object, batch_size: int) -> float:
    """Return how many batches of this size a loader amounts to."""
    samples = _length(getattr(loader, "dataset", None))
    return samples / batch_size if samples else _length(loader) or _ENDLESS


def _length(value: object) -> int | None:
    with suppress(TypeError):  # A DataLoader has `__len__` even when its data set has no length.
        return len(value) if isinstance(value, Sized) else None
    return None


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
