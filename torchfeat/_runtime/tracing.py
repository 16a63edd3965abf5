"""What plain torch code needs to know about, and say to, whatever is tracing it."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from torchfeat._runtime import private

P = ParamSpec("P")
T = TypeVar("T")


class _State(threading.local):
    is_tracing = False


_state = _State()


@contextmanager
def tracing() -> Iterator[None]:
    """Mark the code inside as traced by the runtime itself."""
    outer, _state.is_tracing = _state.is_tracing, True
    try:
        yield
    finally:
        _state.is_tracing = outer


def is_traced() -> bool:
    """Tell whether a compiler or an exporter is recording this call as a graph."""
    return torch.compiler.is_compiling() or _state.is_tracing


def is_transformed(*tensors: Tensor | None) -> bool:
    """Tell whether a compiler, a transform or a tensor subclass needs to see each torch operation."""
    return (
        is_traced()
        or torch.jit.is_tracing()
        or private.is_intercepted()
        or not _ORDINARY.issuperset(map(type, tensors))
    )


_ORDINARY = frozenset({Tensor, torch.nn.Parameter, type(None)})


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Tell whether a call on these tensors has to be differentiable."""
    return torch.is_grad_enabled() and any([tensor is not None and tensor.requires_grad for tensor in tensors])  # noqa: C419


def is_plain(*tensors: Tensor | None) -> bool:
    """Tell whether only the values of a call on these tensors matter, so that it may write in place and branch."""
    return not is_transformed(*tensors) and not needs_gradient(*tensors)


def constant(build: Callable[P, T]) -> Callable[P, T]:
    """Cache the tensors that `build` makes from sizes, a type and a device. A tracer sees them built anew."""
    cached = functools.lru_cache(4096)(torch.inference_mode(False)(build))

    @functools.wraps(build)
    def lookup(*args: Any, **options: Any) -> T:
        return (build if is_transformed() else cached)(*args, **options)

    return lookup


def backward_by(adjoint: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Give the compiler a function's backward pass in a better form than the one that autograd derives.

    `adjoint(*output_gradients, *arguments)` returns the gradients of the first arguments. Tensors come first among
    those, and all are positional. It is used when the very first needs a gradient. Uncompiled code keeps to autograd,
    and so is the reference for `adjoint`.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        class Differentiated(torch.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def forward(*arguments: Any) -> T:
                return function(*arguments)  # type: ignore[call-arg]

            @staticmethod
            def setup_context(ctx: Any, inputs: tuple[Any, ...], output: T) -> None:
                ctx.save_for_backward(*[each for each in inputs if isinstance(each, Tensor)])
                ctx.options = [each for each in inputs if not isinstance(each, Tensor)]

            @staticmethod
            def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
                arguments = (*ctx.saved_tensors, *ctx.options)
                results = adjoint(*gradients, *arguments)
                results = results if isinstance(results, tuple) else (results,)
                return results + (None,) * (len(arguments) - len(results))

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> T:
            if is_traced() and torch.is_grad_enabled() and arguments[0].requires_grad:
                return Differentiated.apply(*arguments)
            return function(*arguments, **options)

        call.adjoint = adjoint  # type: ignore[attr-defined]
        return call

    return decorate


def materialize(x: Tensor) -> Tensor:
    """Return `x` contiguous, and make the compiler store it, and its gradient, in that layout.

    This ends one fused loop. Without it the compiler may repeat the steps before for each element that reads `x`.
    """
    return _stored(x) if is_traced() else x.contiguous()


def _store(x: Tensor, *_: Tensor) -> Tensor:
    # Explicit strides have no meaning until the values lie in memory.
    x = x.clone(memory_format=torch.contiguous_format)
    return x.as_strided(x.shape, [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)])


_stored = backward_by(_store)(_store)
