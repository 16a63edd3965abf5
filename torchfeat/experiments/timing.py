"""Where a run's time goes. Each moment counts for the innermost activity alone, so the parts add up to the whole."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from torch import nn

from torchfeat.core.stage import Stage

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")

REST = "Everything else"


class Clock:
    """The seconds of each activity."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._activities, self._since = [REST], time.perf_counter()

    def enter(self, activity: str) -> None:
        """Interrupt the current activity for another."""
        self._book()
        self._activities.append(activity)

    def leave(self) -> None:
        """Return to the activity that was interrupted."""
        self._book()
        self._activities.pop()

    def seconds(self) -> dict[str, float]:
        """Return the time of each activity so far."""
        self._book()
        return dict(self._seconds)

    def _book(self) -> None:
        now = time.perf_counter()
        self._seconds[self._activities[-1]] += now - self._since
        self._since = now


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextmanager
def clocked(clock: Clock | None) -> Iterator[None]:
    """Book the activities inside on this clock. With None, they count for the activity around them."""
    token = _clock.set(clock)
    try:
        yield
    finally:
        _clock.reset(token)


@contextmanager
def spent(activity: str) -> Iterator[None]:
    """Book the time inside under a name. It also decorates a function."""
    _enter(activity)
    try:
        yield
    finally:
        _leave()


def awaited(activity: str, items: Iterable[T]) -> Iterator[T]:
    """Yield items, and book the time that each takes to come."""
    iterator = iter(items)
    while True:
        with spent(activity):
            item = next(iterator, None)
        if item is None:
            return
        yield item


def watched(model: M) -> M:
    """Book the forward passes of each of a model's stages from now on."""
    for stage in model.children():
        stage.register_forward_pre_hook(partial(_enter, running(model, stage)))
        stage.register_forward_hook(_leave, always_call=True)
    return model


@contextmanager
def fits_watched(model: nn.Module) -> Iterator[None]:
    """Book the fit of each of a model's stages. Torch has no hook for that, so the method is wrapped for a while."""
    stages = [stage for stage in model.children() if isinstance(stage, Stage)]
    for stage in stages:
        vars(stage)["_fit"] = spent(f"Fitting {_title(model, stage)}")(stage._fit)
    try:
        yield
    finally:
        for stage in stages:
            del vars(stage)["_fit"]


def running(model: nn.Module, stage: nn.Module) -> str:
    """Return the activity under which the use of one of a model's stages is booked."""
    return f"Running {_title(model, stage)}"


def _title(model: nn.Module, stage: nn.Module) -> str:
    name = next(name for name, each in model.named_children() if each is stage)
    return f"{name} ({type(stage).__name__})"


def _enter(activity: str, *_: object) -> None:
    if clock := _clock.get():
        clock.enter(activity)


def _leave(*_: object) -> None:
    if clock := _clock.get():
        clock.leave()
