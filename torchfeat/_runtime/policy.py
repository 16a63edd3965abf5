"""When tuned code is used: the modes of `fusion`, and the two regimes of its default.

A plain call aims at speed without a stall. It takes whatever tuned code is on disk, and what is missing is built in the
background once running without it has cost real time.

A job aims at results that repeat. It looks at neither the clock nor the disk: an operation is tuned if the job's work
on it is large, and the job then waits for any build.
"""

import enum
import logging
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import torch

from torchfeat._runtime.report import log

T = TypeVar("T")

MODES = ("auto", "on", "off")


def _check_mode(name: str, mode: str) -> str:
    if mode not in MODES:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, MODES))}, got {mode!r}")
    return mode


class fusion:
    """Set when torchfeat uses compiled code: for the rest of the process, or for this thread in a `with` block.

    Args:
        mode: `"auto"` uses the compiled code that is in the cache, and builds what is missing in the background. A
            `fit` instead uses it only if the data is large, and then waits for it, so that its result repeats exactly.
            `"on"` always waits for compiled code, and `"off"` never uses it. The environment variable
            `TORCHFEAT_FUSION` sets the mode at import.

    Example:
        >>> with torchfeat.fusion("off"):
        ...     torchfeat.DenseSIFT()(torch.rand(1, 1, 32, 32)).shape
        torch.Size([1, 128, 3, 3])
    """

    def __init__(self, mode: str) -> None:
        self.mode = _check_mode("mode", mode)
        self._outer = _block_mode.get()
        if self._outer is None:
            _process_settings.append(self)
        else:
            _block_mode.set(mode)

    def __enter__(self) -> None:
        if self in _process_settings:  # Only now is it known that this setting is meant for a block.
            _process_settings.remove(self)
        _block_mode.set(self.mode)

    def __exit__(self, *error: object) -> None:
        _block_mode.set(self._outer)


_default_mode = _check_mode("TORCHFEAT_FUSION", os.environ.get("TORCHFEAT_FUSION") or "auto")
_process_settings: list[fusion] = []
_block_mode: ContextVar[str | None] = ContextVar("block_mode", default=None)


def current_mode() -> str:
    """Return the mode that holds for this thread."""
    latest = _process_settings[-1:]  # A copy, since another thread may be entering a block.
    return _block_mode.get() or (latest[0].mode if latest else _default_mode)


class _Pass:
    """One pass over data of known size: the share of it that has been handed out, and the work on that share."""

    def __init__(self) -> None:
        self.share = 1.0
        self.work: defaultdict[Hashable, float] = defaultdict(float)


class Job:
    """The work of each operation since a fit or a run of the program began."""

    def __init__(self) -> None:
        self.passes = [_Pass()]
        """The job itself, followed by the passes that are under way, each inside the one before."""
        self.rehearsal: Callable[[], object] | None = None
        """A small version of the job, which reveals all the code that it will need."""
        self.elements = 0
        """The size of the largest data set that the job has begun to read."""
        self._large: set[Hashable] = set()

    def is_large(self, key: Hashable, work: float, threshold: float) -> bool:
        """Count a call, and tell whether the work so far and that left in the open passes reach `threshold`."""
        if key not in self._large:
            remaining = 0.0
            for current in reversed(self.passes):
                current.work[key] += work
                remaining = (current.work[key] + remaining) / current.share - current.work[key]
            if self.passes[0].work[key] + remaining >= threshold:
                self._large.add(key)
        return key in self._large


_job: ContextVar[Job | None] = ContextVar("job", default=None)
_is_rehearsal: ContextVar[bool] = ContextVar("is_rehearsal", default=False)
_process_job = Job()
"""The plain calls that follow the rules of a job: on a GPU, and with torch's deterministic algorithms on."""


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def job(rehearsal: Callable[[], object] | None = None) -> Iterator[None]:
    """Make the calls inside one job, or part of the job that is running.

    Args:
        rehearsal: Does the same on a little data, without side effects. It runs when the job first has to wait for a
            build, so that all its builds start at once.
    """
    running = _job.get() or Job()
    outer, running.rehearsal = running.rehearsal, rehearsal or running.rehearsal
    try:
        with _setting(_job, running):
            yield
    finally:
        running.rehearsal = outer


@contextmanager
def rehearsing() -> Iterator[None]:
    """Start a build for each operation that is called inside, however little its work, and wait for none."""
    with _setting(_is_rehearsal, True), _setting(_job, None), _setting(_block_mode, "auto"):
        yield


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop what stages say of a rehearsal's data, which is not the user's."""
    return not _is_rehearsal.get() or Path(record.pathname).parent == Path(__file__).parent


log.addFilter(_is_worth_logging)


def current_job() -> Job | None:
    """Return the job that this call is part of, if any."""
    return _job.get() or (_process_job if torch.are_deterministic_algorithms_enabled() else None)


def paced(items: Iterable[T], total: float, size_of: Callable[[T], float]) -> Iterator[T]:
    """Yield the parts of some data, and let a job infer its work on all `total` elements from that on the first."""
    if (running := current_job()) is None:
        yield from items
        return
    current, done = _Pass(), 0.0
    running.passes.append(current)
    try:
        for item in items:
            done += size_of(item)
            current.share = done / total if 0 < done < total else 1.0
            yield item
    finally:
        running.passes.remove(current)


def reading(items: Iterable[T], elements: int, size_of: Callable[[T], float]) -> Iterator[T]:
    """Do what `paced` does, for the batches of a data set that holds so many `elements`, such as pixels."""
    if running := _job.get():
        running.elements = max(running.elements, elements)
    return paced(items, elements, size_of)


def share_read() -> float:
    """Return the share of its data that the innermost pass has handed out, or 1 if its size is not known."""
    return running.passes[-1].share if (running := current_job()) else 1.0


class Need(enum.Enum):
    """What a call asks of tuned code."""

    NONE = enum.auto()
    IF_BUILT = enum.auto()
    """Use it if it is on disk. If not, count the time that is lost."""
    SOON = enum.auto()
    """Use it if it is on disk. If not, start to build it."""
    NOW = enum.auto()
    """Wait for it."""


def need_of(key: Hashable, work: float, threshold: float, large_data: float = math.inf) -> Need:
    """Count a call of the operation `key`, and tell what it asks of tuned code.

    A job needs the code if its work on the operation reaches `threshold`, or its data has `large_data` elements.
    """
    mode = current_mode()
    if mode == "off":
        return Need.NONE
    if _is_rehearsal.get():
        return Need.SOON
    if mode == "on":
        return Need.NOW
    if (running := current_job()) is None:
        return Need.IF_BUILT
    return Need.NOW if running.elements >= large_data or running.is_large(key, work, threshold) else Need.NONE


def need_in_process(key: Hashable, work: float, threshold: float) -> Need:
    """Do the same for code that cannot be built in the background. Plain calls then count as one endless job."""
    need = need_of(key, work, threshold)
    if need is Need.IF_BUILT:
        return Need.NOW if _process_job.is_large(key, work, threshold) else Need.NONE
    return Need.NONE if need is Need.SOON else need


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
