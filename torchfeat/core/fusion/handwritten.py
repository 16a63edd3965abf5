"""Numba and Triton kernels, for the few primitives that the compiler cannot express.

A kernel sits behind the torch function that defines it, and is used under the same policy as compiled code. Its module
is imported only then, since importing Numba takes half a second.
"""

import functools
import importlib
import importlib.util
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchfeat.core.fusion import policy
from torchfeat.core.fusion.function import by_autograd
from torchfeat.core.fusion.tracing import is_transformed

PROVEN: frozenset[str] = frozenset()
"""The modules of Triton kernels that `scripts/gpu_check` has measured to be right, and twice as fast, on a real GPU."""

_SOONER = 3
"""Numba's kernels load in half a second, so they repay a third of the work that compiled code must."""

_launching = threading.Lock()
"""Some of Numba's thread pools abort the process if two threads enter them at once."""


def kernels(module: str, *tensors: Tensor, nanoseconds: float) -> Any:
    """Return the module of kernels if this call should use it, else None. `nanoseconds` is its cost in torch.

    A call that needs a gradient gets None. One that uses `with_adjoint` asks with its input detached.
    """
    if not policy.is_plain(*tensors) or not all(tensor.is_cpu for tensor in tensors):
        return None
    return importlib.import_module(module) if policy.should_compile(module, _SOONER * nanoseconds * 1e-9) else None


def with_adjoint(
    x: Tensor,
    fast: Callable[[Tensor], Tensor],
    adjoint: Callable[[Tensor, Tensor], Tensor],
    plain: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return `fast(x)`, whose gradient is `adjoint(x, gradient)`. A backward pass that builds a graph runs `plain`."""
    return _WithAdjoint.apply(x, fast, adjoint, plain) if policy.needs_gradient([x]) else fast(x)


class _WithAdjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *functions: Any) -> Tensor:
        fast, ctx.adjoint, ctx.plain = functions
        ctx.save_for_backward(x)
        return fast(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or is_transformed(gradient):
            return *by_autograd(ctx.plain, ctx.saved_tensors, [0], gradient), None, None, None
        return ctx.adjoint(*ctx.saved_tensors, gradient), None, None, None


def gpu_kernels(module: str, *tensors: Tensor, nanoseconds: float) -> Any:
    """Do what `kernels` does, for a module of Triton kernels. Until it is `PROVEN`, only `fusion("on")` uses it."""
    if not policy.is_plain(*tensors) or not all(tensor.is_cuda for tensor in tensors):
        return None
    wanted = policy.should_compile(module, nanoseconds * 1e-9) if module in PROVEN else policy.is_forced()
    # Triton comes with torch on Linux only, and its tensor-core products need the Ampere generation.
    is_possible = (
        wanted and importlib.util.find_spec("triton") and torch.cuda.get_device_capability(tensors[0].device)[0] >= 8
    )
    return importlib.import_module(module) if is_possible else None


def threaded(**options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile `kernel(threads, *arguments)`, whose outer loop is `numba.prange(threads)`, to be called on tensors."""
    import numba

    def decorate(kernel: Callable[..., None]) -> Callable[..., None]:
        # With one thread no pool is entered, which a forked DataLoader worker could not do. The cache goes by name.
        twin = types.FunctionType(kernel.__code__, kernel.__globals__)
        twin.__qualname__ = f"{kernel.__qualname__}_alone"
        shared = {"cache": True, "nogil": True, "error_model": "numpy", **options}
        alone, together = numba.njit(**shared)(twin), numba.njit(parallel=True, **shared)(kernel)

        @functools.wraps(kernel)
        def launch(*arguments: Any) -> None:
            values = [each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments]
            threads = torch.get_num_threads()
            if threads == 1:
                return alone(1, *values)
            with _launching:
                together(threads, *values)
            if torch.get_num_threads() != threads:  # Numba shares torch's OpenMP, and sets it up at its first launch.
                torch.set_num_threads(threads)
            return None

        return launch

    return decorate
