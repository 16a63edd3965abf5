"""When to compile. The choice follows from work done or announced, never from the clock or the disk cache.

Work is counted in nominal seconds: what a function's cost formula says its uncompiled form takes on a small CPU.
"""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch

from torchfeat.core.checks import check_choice
from torchfeat.core.fusion.tracing import is_transformed

MODES = ("auto", "on", "off")

WORTH_COMPILING = 1.5
"""Work after which a function is compiled for all sizes."""

WORTH_SPECIALIZING = 150.0
"""Work on one shape after which that shape gets code of its own."""

_mode = check_choice("TORCHFEAT_FUSION", os.environ.get("TORCHFEAT_FUSION") or "auto", MODES)
_work: defaultdict[Hashable, float] = defaultdict(float)
_repeats: ContextVar[float] = ContextVar("repeats", default=1.0)
_choices: ContextVar[dict[Hashable, bool] | None] = ContextVar("choices", default=None)


class fusion:
    """Set when torchfeat compiles: for the rest of the process, or for a `with` block.

    Args:
        mode: `"auto"` compiles a function once enough work has gone through it, or has been announced by a `fit` or a
            large batch. `"on"` compiles at the first call, and `"off"` never does. The environment variable
            `TORCHFEAT_FUSION` sets the mode at import.

    Example:
        >>> with torchfeat.fusion("off"):
        ...     torchfeat.DenseSIFT()(torch.rand(1, 1, 32, 32)).shape
        torch.Size([1, 128, 3, 3])
    """

    def __init__(self, mode: str) -> None:
        global _mode
        self._outer, _mode = _mode, check_choice("mode", mode, MODES)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        fusion(self._outer)


def expecting(repeats: float) -> AbstractContextManager[None]:
    """Announce that each call inside stands for `repeats` like it. Nested announcements multiply."""
    return nullcontext() if torch.compiler.is_compiling() else _repeating(repeats)


@contextmanager
def _repeating(repeats: float) -> Iterator[None]:
    token = _repeats.set(_repeats.get() * max(repeats, 1.0))
    try:
        yield
    finally:
        _repeats.reset(token)


@contextmanager
def job() -> Iterator[None]:
    """Inside, each function takes its path once, from the announced work alone. Earlier calls have no say."""
    outer = _choices.get()
    token = _choices.set({} if outer is None else outer)
    try:
        yield
    finally:
        _choices.reset(token)


def needs_gradient(tensors: Iterable[torch.Tensor]) -> bool:
    """Tell whether a call on these tensors has to be differentiable."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def is_plain(*tensors: torch.Tensor) -> bool:
    """Tell whether only the values of a call on these tensors matter, so that it may write in place and branch."""
    return not is_transformed(*tensors) and not needs_gradient(tensors)


def is_forced() -> bool:
    """Tell whether the user has asked for every fast path."""
    return _mode == "on"


def should_compile(variant: Hashable, work: float) -> bool:
    """Count a call of `variant`, and tell whether it takes the compiled path."""
    if _mode != "auto":
        return _mode == "on"
    large = work * _repeats.get() >= WORTH_COMPILING
    _work[variant] += math.inf if large else work
    choices = _choices.get()
    return _work[variant] >= WORTH_COMPILING if choices is None else choices.setdefault(variant, large)


def should_specialize(shaped_variant: Hashable, work: float) -> bool:
    """Count a compiled call on one shape, and tell whether that shape has earned code of its own."""
    if _choices.get() is not None:
        return False
    _work[shaped_variant] += work
    return _work[shaped_variant] >= WORTH_SPECIALIZING
