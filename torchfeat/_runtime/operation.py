"""`op`: an operation's definition in plain torch, its faster forms, and the choice among them for each call."""

import functools
import importlib
import importlib.util
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from torchfeat._runtime import builds, custom_operator, policy
from torchfeat._runtime.autograd import Recomputed, by_autograd
from torchfeat._runtime.cache import NotBuiltError, UnavailableError
from torchfeat._runtime.compiled import Variant
from torchfeat._runtime.policy import Need
from torchfeat._runtime.report import report_slow_path, summary
from torchfeat._runtime.tracing import is_traced, is_transformed, needs_gradient

P = ParamSpec("P")
T = TypeVar("T")
Options = dict[str, Any]

LARGE_FOR_COMPILER, LARGE_FOR_KERNEL = 1.5e9, 0.2e9
"""The work from which a job uses compiled code, and a kernel, which is quicker to build."""

LARGE_DATA = 1 << 24
"""A job on so many elements uses every kernel from its first call."""

_BACKWARD_PASSES = 3
"""A backward pass that recomputes counts as this many forward passes."""

_GPU_SPEEDUP, _GPU_CALL = 20, 5e5
"""On a GPU, work counts this many times less, but each call for at least the launches of its kernels."""

OPERATIONS: dict[str, "Operation"] = {}
"""Every operation, by its module and name."""


class Kernel(NamedTuple):
    """A hand-written form of an operation, whose module is imported only when it is used."""

    name: str
    """`"module.function"`, in the operation's own package. The function may return None to decline a call."""
    when: Callable[..., bool] | None = None
    """Tells from a call's arguments whether the kernel covers it. By default it covers all."""
    is_proven: bool = True
    """False for a kernel that has not been measured on real hardware. Only `fusion("on")` then uses it."""


def op(
    axes: str | None = None,
    *,
    typical: Mapping[str, int] | None = None,
    cost: float = 1.0,
    pairwise: bool = False,
    eager: Callable[..., Any] | None = None,
    cpu: Kernel | None = None,
    cuda: Kernel | None = None,
    adjoint: Kernel | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Register a module-level function `f(*tensors, **options)` as an operation, with any faster forms.

    The function is the definition: the reference of the tests, and what export and `torch.func` see. Its positional
    arguments are tensors or None, and its options are hashable values with a faithful `repr`.

    Args:
        axes: Have the function compiled, forward and backward, for inputs and an output with these axes, as in
            `"n _, m _ -> n m"`. A named axis is dynamic. Each size of an axis `_`, and each set of options, is
            compiled apart.
        typical: A usual size for each named axis, all different, for which the compiler tunes its loops.
        cost: The work for each element of the first tensor, in nanoseconds of plain torch code on a small CPU.
        pairwise: Each of those elements meets every row of the second tensor.
        eager: The same function in torch, for when no compiler sees it. It may return None to decline a call.
        cpu: A Numba kernel for the forward pass.
        cuda: A Triton kernel for the forward pass.
        adjoint: A Numba kernel `g(gradient, *tensors, **options)` for the gradient of the first tensor.
    """

    def decorate(definition: Callable[P, T]) -> Callable[P, T]:
        signature = tuple(tuple(part.split()) for part in axes.replace("->", ",").split(",")) if axes else ()
        operation = Operation(definition, signature, dict(typical or {}), cost, pairwise, eager, cpu, cuda, adjoint)
        name, trains_fast = f"{definition.__module__}.{definition.__name__}", bool(axes or adjoint)
        OPERATIONS[name] = operation

        @functools.wraps(definition)
        def call(*tensors: Any, **options: Any) -> Any:
            if not is_traced():
                return operation.run(tensors, options)
            if custom_operator.applies(tensors, trains_fast):
                return custom_operator.call(name, tensors, options)
            return definition(*tensors, **options)

        call.operation = operation  # type: ignore[attr-defined]
        return call

    return decorate


@dataclass(eq=False)
class Operation:
    """The arguments of `op`, and the running of a call that no compiler traces."""

    definition: Callable[..., Any]
    axes: tuple[tuple[str, ...], ...]
    """Those of each input, and last those of the output. It is empty if the operation is not compiled."""
    typical: dict[str, int]
    cost: float
    pairwise: bool
    eager: Callable[..., Any] | None
    cpu: Kernel | None
    cuda: Kernel | None
    adjoint: Kernel | None

    def plain(self, *tensors: Any, **options: Any) -> Any:
        """Run torch code alone."""
        result = self.eager(*tensors, **options) if self.eager else None
        return self.definition(*tensors, **options) if result is None else result

    def run(self, tensors: Sequence[Any], options: Options) -> Any:
        """Run a call in the best form that the policy allows."""
        if not (self.axes or self.cpu or self.cuda) or is_transformed(*tensors):
            return self.plain(*tensors, **options)
        if not needs_gradient(*tensors):
            return self.forward(options, *tensors)
        if not self.axes and not self._has_adjoint(tensors, options, is_first_only=not needs_gradient(*tensors[1:])):
            return self.plain(*tensors, **options)
        plain, forward = functools.partial(self.plain, **options), functools.partial(self.forward, options)
        return Recomputed.apply(plain, forward, functools.partial(self.backward, options), *tensors)

    def forward(self, options: Options, *tensors: Any) -> Any:
        """Return the result of a call, without a gradient."""
        plain = functools.partial(self.plain, *tensors, **options)
        if not tensors[0].numel():
            return plain()
        kernel = self.cpu if tensors[0].is_cpu else self.cuda if _runs_triton(tensors[0].device) else None
        if kernel and _covers(kernel, tensors, options):
            return self._by_kernel(kernel, tensors, tensors, options, plain)
        if self.axes:
            return self._compiled(tensors, options, (), lambda: [plain()])[0]
        return plain()

    def backward(
        self, options: Options, tensors: Sequence[Any], chosen: tuple[int, ...], gradient: Tensor
    ) -> Sequence[Tensor]:
        """Return the gradients of the inputs at the positions `chosen`, given that of the output."""
        plain = functools.partial(by_autograd, functools.partial(self.plain, **options), tensors, chosen, gradient)
        if not tensors[0].numel():
            return plain()
        if self.adjoint and self._has_adjoint(tensors, options, is_first_only=chosen == (0,)):
            return [self._by_kernel(self.adjoint, (gradient, *tensors), tensors, options, lambda: plain()[0])]
        return self._compiled((*tensors, gradient), options, chosen, plain) if self.axes else plain()

    def _has_adjoint(self, tensors: Sequence[Any], options: Options, *, is_first_only: bool) -> bool:
        return bool(self.adjoint and is_first_only and tensors[0].is_cpu and _covers(self.adjoint, tensors, options))

    def _work(self, tensors: Sequence[Any], is_backward: bool) -> float:
        elements = tensors[0].numel() * (tensors[1].shape[0] if self.pairwise else 1)
        return self.cost * elements * (_BACKWARD_PASSES if is_backward else 1)

    def _by_kernel(
        self, kernel: Kernel, arguments: Sequence[Any], tensors: Sequence[Any], options: Options, plain: Callable[[], T]
    ) -> T:
        need = policy.need_of(
            (self, kernel.name), self._work(tensors, kernel is self.adjoint), LARGE_FOR_KERNEL, LARGE_DATA
        )
        return _attempt(
            need, lambda: _function_of(self.definition.__module__, kernel.name)(*arguments, **options), plain
        )

    def _compiled(
        self,
        tensors: Sequence[Tensor],
        options: Options,
        chosen: tuple[int, ...],
        plain: Callable[[], Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        if policy.current_mode() == "off" or 0 in [tensor.numel() for tensor in tensors]:
            return plain()
        kinds = [(tensor.dtype, tensor.shape) for tensor in tensors]
        variant = self._variant(tuple(options.items()), chosen, tensors[0].device, *kinds)
        work = self._work(tensors, bool(chosen))
        if tensors[0].is_cpu:
            need = policy.need_of(variant, work, LARGE_FOR_COMPILER)
        else:  # This code is built in the process, so a plain call too waits for it once its work adds up.
            need = policy.need_in_process(variant, max(work / _GPU_SPEEDUP, _GPU_CALL), LARGE_FOR_COMPILER)
        return _attempt(need, lambda: variant.run(tensors), plain)

    @functools.lru_cache(4096)  # noqa: B019 - Operations live as long as the process.
    def _variant(self, options: tuple[Any, ...], chosen: tuple[int, ...], device: torch.device, *kinds: Any) -> Variant:
        dtypes, sizes = zip(*kinds, strict=True)
        shapes = tuple(
            tuple(size if axis == "_" else axis for axis, size in zip(axes, shape, strict=True))
            for axes, shape in zip(self.axes, sizes, strict=False)
        )
        definition = self.definition
        return Variant(
            definition.__module__, definition.__name__, tuple(sorted(options)), device, dtypes, shapes, chosen
        )


def _covers(kernel: Kernel, tensors: Sequence[Any], options: Options) -> bool:
    is_allowed = kernel.is_proven or policy.current_mode() == "on"
    return is_allowed and (kernel.when is None or kernel.when(*tensors, **options))


@functools.cache
def _runs_triton(device: torch.device) -> bool:
    # Triton comes with torch on Linux only, and its tensor-core products need the Ampere generation.
    return bool(device.type == "cuda" and importlib.util.find_spec("triton")) and (
        torch.cuda.get_device_capability(device)[0] >= 8
    )


@functools.cache
def _function_of(defining_module: str, name: str) -> Callable[..., Any]:
    module, _, function = name.rpartition(".")
    try:
        return getattr(importlib.import_module(f"{defining_module.rpartition('.')[0]}.{module}"), function)
    except Exception as error:
        report_slow_path(f"its kernels cannot be imported ({summary(error)})")
        return lambda *_, **__: None


_is_standing_in: ContextVar[bool] = ContextVar("is_standing_in", default=False)
"""Whether torch code is running in place of code that is not built yet. The operations in it then need no builds."""


def _attempt(need: Need, tuned: Callable[[], T | None], plain: Callable[[], T]) -> T:
    """Run tuned code as far as it is needed and can be had, and torch code otherwise."""
    if need is Need.NONE:
        return plain()
    while True:
        try:
            result = tuned()
        except NotBuiltError as error:
            missing = error.recipe
        except UnavailableError:
            return plain()
        else:
            return plain() if result is None else result
        if need is not Need.NOW:
            break
        builds.wait(missing)
    if _is_standing_in.get():
        return plain()
    if need is Need.SOON:
        builds.start(missing)
    token, start = _is_standing_in.set(True), time.perf_counter()
    try:
        with builds.making_room():
            result = plain()
    finally:
        _is_standing_in.reset(token)
    builds.charge(missing, time.perf_counter() - start)
    return result
