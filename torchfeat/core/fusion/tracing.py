"""What plain torch code needs to know about, and say to, whatever is tracing it."""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def is_transformed(*tensors: Tensor) -> bool:
    """Tell whether an outer compiler, transform or tensor subclass needs to see each torch operation."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
        or any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors)
    )


def constant(build: Callable[P, T]) -> Callable[P, T]:
    """Cache the tensors that `build` makes from sizes, a type and a device. A tracer sees them built anew."""
    cached = functools.lru_cache(1024)(torch.inference_mode(False)(build))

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
            if torch.compiler.is_compiling() and torch.is_grad_enabled() and arguments[0].requires_grad:
                return Differentiated.apply(*arguments)
            return function(*arguments, **options)

        call.adjoint = adjoint  # type: ignore[attr-defined]
        return call

    return decorate


def materialize(x: Tensor) -> Tensor:
    """Return `x` contiguous, and make the compiler store it, and its gradient, in that layout.

    This ends one fused loop. Without it the compiler may repeat the steps before for each element that reads `x`.
    """
    return _stored(x) if torch.compiler.is_compiling() else x.contiguous()


def _store(x: Tensor, *_: Tensor) -> Tensor:
    # Explicit strides have no meaning until the values lie in memory.
    x = x.clone(memory_format=torch.contiguous_format)
    return x.as_strided(x.shape, [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)])


_stored = backward_by(_store)(_store)
