"""The processes that fit one model together. This is the one file that calls `torch.distributed`.

Work that may fail on one rank alone runs inside `together`, which raises the error on all of them. So no rank is left
waiting for one that has given up.
"""

import datetime
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class _Failure(NamedTuple):
    kind: type[Exception]
    message: str


class _Parcel:
    """A tensor on its way to other ranks, whose GPUs have other numbers."""

    def __init__(self, tensor: Tensor) -> None:
        self.values, self.is_cpu = tensor.detach().to("cpu", copy=True), tensor.is_cpu

    def open(self) -> Tensor:
        return self.values if self.is_cpu else self.values.to(torch.accelerator.current_accelerator())


def _mapped(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each instance of `kind` in nested tuples, lists and dictionaries."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(kind, function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(kind, function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


class Ranks:
    """A process group, or without one this process alone, for which every exchange does nothing."""

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank, self.size = (0, 1) if group is None else (dist.get_rank(group), dist.get_world_size(group))

    @classmethod
    def of(cls, distributed: Any) -> "Ranks":
        """Return the ranks that the `distributed` argument of `fit` stands for."""
        if isinstance(distributed, Ranks) or distributed is False:
            return distributed or ALONE
        if distributed is not True and not isinstance(distributed, dist.ProcessGroup):
            raise TypeError(f"distributed must be True, False or a process group, got {distributed!r}")
        if not dist.is_initialized():
            raise ValueError("distributed=True needs a process group; call torch.distributed.init_process_group first")
        return cls(dist.group.WORLD if distributed is True else distributed)

    def together(self, work: Callable[[], T]) -> list[T]:
        """Do `work` on every rank, and return all results in the order of the ranks."""
        if self.size == 1:
            return [work()]
        try:
            result = _mapped(Tensor, _Parcel, work())
        except Exception as error:
            kind = next(
                kind for kind in (ValueError, TypeError, OSError, RuntimeError, Exception) if isinstance(error, kind)
            )
            self._exchange(_Failure(kind, f"on rank {self.rank}: {error}"))
            raise
        results = self._exchange(result)
        for each in results:
            if isinstance(each, _Failure):
                raise each.kind(each.message)
        return _mapped(_Parcel, _Parcel.open, results)

    def each(self, work: Callable[[], T]) -> T:
        """Do `work` on every rank, and return this rank's result. A failure on any is raised on all."""
        own: list[T] = []
        self.together(lambda: own.append(work()))
        return own[0]

    def gather(self, value: T) -> list[T]:
        """Return every rank's `value`, in their order."""
        return self.together(lambda: value)

    def first(self, value: T) -> T:
        """Return the `value` of rank 0."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def total(self, tensor: Tensor) -> Tensor:
        """Return the sum of a tensor over the ranks."""
        if self.size == 1:
            return tensor
        summed = tensor.to("cpu" if "nccl" not in dist.get_backend(self._group) else "cuda", copy=True).contiguous()
        with _connected():
            dist.all_reduce(summed, group=self._group)
        return summed.to(tensor.device)

    def share(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Return `function(rows)` for rows that all ranks have, with each doing its part of them."""
        if self.size == 1:
            return function(rows)
        start, end = (len(rows) * rank // self.size for rank in (self.rank, self.rank + 1))
        part = function(rows[start:end])
        results = part.new_zeros(len(rows), *part.shape[1:])
        results[start:end] = part
        return self.total(results)

    def _exchange(self, value: object) -> list[Any]:
        results: list[Any] = [None] * self.size
        with _connected():
            dist.all_gather_object(results, value, group=self._group)
        return results


ALONE = Ranks()


@contextmanager
def launched(device: torch.device) -> Iterator[Ranks]:
    """Join the processes that `torchrun` has started, by NCCL on GPUs and by gloo on CPUs."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Shards may differ by hours of work. A rank that dies is noticed at once, whatever this is.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=datetime.timedelta(days=1))
    try:
        yield Ranks.of(True)
    finally:
        dist.destroy_process_group()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"another rank has stopped, or cannot be reached: {str(error).splitlines()[0]}"
        ) from error
