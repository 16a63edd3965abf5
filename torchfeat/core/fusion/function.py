"""`@fused`: send a call to the plain function or to compiled code, and differentiate it by recomputing."""

import functools
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import torch
from torch import Tensor

from torchfeat.core.fusion import cpu, gpu, policy
from torchfeat.core.fusion.tracing import is_transformed
from torchfeat.core.fusion.variant import Kernel, Shape, Variant

P = ParamSpec("P")
log = logging.getLogger("torchfeat")

_CALL_OVERHEAD = 5e-4
"""The least work that a call counts for, so that a loop over small inputs gets compiled too."""

_GPU_SPEEDUP = 20
_MOST_STATIC_SHAPES = 4

_kernels: dict[Variant, Kernel | None] = {}
_static: dict[Variant, list[Variant]] = {}
_reported: set[str] = set()
_compiling = threading.Lock()


def fused(
    signature: str, *, nanoseconds: Callable[..., float], typical: Mapping[str, int]
) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    """Mark a module-level function `f(*tensors, **options) -> Tensor` as one for the compiler.

    Options must be Python literals. Each set of them is compiled apart.

    Args:
        signature: The axes of the inputs and the output, as in `"n _, m _ -> n m"`. A named axis is dynamic, and
            an axis `_` is static.
        nanoseconds: The nominal cost of an uncompiled call, given the call's arguments.
        typical: A usual size for each name, all different. Loops are tuned for these, so that the code does not
            depend on which input happened to come first.
    """
    *inputs, output = (axes.split() for axes in signature.replace("->", ",").split(","))

    def decorate(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
        @functools.lru_cache(4096)
        def variants(options: tuple[Any, ...], device: torch.device, *kinds: Any) -> tuple[Variant, Variant]:
            """Return the dynamic and the static variant for tensors of these types and shapes."""
            dtypes, shapes = zip(*kinds, strict=True)
            names = tuple(map(_type_name, dtypes))
            static = Variant(
                function.__module__, function.__name__, options, str(device), names, tuple(map(tuple, shapes))
            )
            return static._replace(shapes=tuple(map(_dynamic, inputs, shapes))), static

        @functools.wraps(function)
        def dispatch(*tensors: Any, **options: Any) -> Tensor:
            plain: Callable[..., Tensor] = functools.partial(function, **options)
            if is_transformed(*tensors):
                return plain(*tensors)
            kinds = [(tensor.dtype, tensor.shape) for tensor in tensors]
            dynamic, static = variants(tuple(sorted(options.items())), tensors[0].device, *kinds)
            work = nanoseconds(*tensors, **options) * 1e-9 / (1 if tensors[0].is_cpu else _GPU_SPEEDUP)
            work = max(work, _CALL_OVERHEAD)
            if not all(map(all, static.shapes)) or not policy.should_compile(dynamic, work):
                return recomputed(plain, *tensors)
            variant = static if _has_earned(static, dynamic, work) else dynamic
            if policy.needs_gradient(tensors):
                return _Recompute.apply(plain, variant, output, *tensors)
            results = _run(variant, tensors)
            return results[0] if results else plain(*tensors)

        dispatch.typical = typical  # type: ignore[attr-defined]
        return dispatch

    return decorate


def recomputed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Call `function`, keeping only its inputs for the backward pass, which runs it again."""
    if is_transformed(*tensors) or not policy.needs_gradient(tensors):
        return function(*tensors)
    return _Recompute.apply(function, None, None, *tensors)


class _Recompute(torch.autograd.Function):
    """Runs `variant` if there is one, else `plain`. A backward pass that builds a graph always runs `plain`."""

    @staticmethod
    def forward(
        ctx: Any, plain: Callable[..., Tensor], variant: Variant | None, output: Sequence[str], *tensors: Tensor
    ) -> Tensor:
        ctx.plain, ctx.variant, ctx.output = plain, variant, output
        ctx.save_for_backward(*tensors)
        results = variant and _run(variant, tensors)
        # Detached, since autograd forbids changing in place a view made in here.
        return results[0] if results else plain(*tensors).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[3:]
        chosen = tuple(index for index, need in enumerate(needed) if need)
        variant, results = ctx.variant, None
        if variant and not torch.is_grad_enabled() and not is_transformed(gradient):
            is_static = all(isinstance(size, int) for shape in variant.shapes for size in shape)
            variant = variant._replace(
                dtypes=(*variant.dtypes, _type_name(gradient.dtype)),
                shapes=(*variant.shapes, tuple(gradient.shape) if is_static else _dynamic(ctx.output, gradient.shape)),
                differentiate=chosen,
            )
            results = _run(variant, (*tensors, gradient))
        gradients = iter(results or by_autograd(ctx.plain, tensors, chosen, gradient))
        return None, None, None, *(next(gradients) if need else None for need in needed)


def by_autograd(
    plain: Callable[..., Tensor], tensors: Sequence[Tensor], chosen: Sequence[int], gradient: Tensor
) -> Sequence[Tensor]:
    """Run `plain` again, inside a backward pass, and return the gradients of the chosen inputs."""
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of inputs that are, or depend on, one another.
        inputs = [tensor.view_as(tensor) for tensor in tensors]
        return torch.autograd.grad(
            plain(*inputs), [inputs[each] for each in chosen], gradient, create_graph=builds_graph
        )


def _run(variant: Variant, tensors: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """Run compiled code, or return None, after one log line, if there is none for these tensors."""
    with _compiling:
        if variant not in _kernels:
            _kernels[variant] = _compile(variant)
        kernel = _kernels[variant]
    if kernel is None:
        return None
    try:
        results = kernel([(tensor.detach() if tensor.requires_grad else tensor).contiguous() for tensor in tensors])
    except gpu.CompileError as error:  # A GPU compiles at the first call.
        _kernels[variant] = None
        _report(f"torchfeat runs uncompiled, which is slower: {error}")
        return None
    if results is None:
        # The compiler sometimes assumes that an axis is longer than 1. Axes of that length then become static.
        shapes = tuple(
            tuple(1 if size == 1 else axis for axis, size in zip(shape, tensor.shape, strict=True))
            for shape, tensor in zip(variant.shapes, tensors, strict=True)
        )
        if shapes != variant.shapes:
            return _run(variant._replace(shapes=shapes), tensors)
        _report(f"{variant.name} runs uncompiled on sizes that its compiled code does not cover")
    return results


def _compile(variant: Variant) -> Kernel | None:
    try:
        return (cpu if variant.device == "cpu" else gpu).kernel(variant)
    except (RuntimeError, OSError) as error:
        _report(f"torchfeat runs uncompiled, which is slower: {error}")
        return None


def _has_earned(static: Variant, dynamic: Variant, work: float) -> bool:
    """Tell whether these shapes are among the first few that kept coming."""
    if not policy.should_specialize(static, work):
        return False
    earned = _static.setdefault(dynamic, [])
    if static not in earned and len(earned) < _MOST_STATIC_SHAPES:
        earned.append(static)
    return static in earned


def _report(message: str) -> None:
    if message not in _reported:
        _reported.add(message)
        log.warning(message)


def _dynamic(axes: Sequence[str], shape: Sequence[int]) -> Shape:
    return tuple(size if axis == "_" else axis for axis, size in zip(axes, shape, strict=True))


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
