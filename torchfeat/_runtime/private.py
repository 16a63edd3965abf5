"""Every use of torch's private interfaces. If one of them moves, operations run as plain torch code."""

import math
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchfeat._runtime.report import report_slow_path, summary

F = TypeVar("F", bound=Callable[..., Any])

Shape = tuple[int | str, ...]
"""A size for each static axis, and a name for each dynamic one."""

_OPTIONS: dict[str, Any] = {
    # Fused multiply-add, and nothing that reorders arithmetic or flushes small numbers.
    "cpp.enable_floating_point_contract_flag": "fast",
    # Operations compute their indices in range, and say with `materialize` where loops end.
    "assert_indirect_indexing": False,
    "realize_opcount_threshold": 1000,
    "realize_reads_threshold": 100,
    "realize_acc_reads_threshold": 100,
    "unroll_reductions_threshold": 10,
}

_LIBRARY_OPTIONS: dict[str, Any] = {
    # The number of threads is read at run time. Planning for many lets one large image use them all.
    "cpp.dynamic_threads": True,
    "cpp.threads": 16,
    # These only repay their time over many builds in one cache.
    "aot_inductor.precompile_headers": False,
    "compile_threads": 1,
    # Otherwise a test program is compiled and run for each vector extension that the processor reports.
    "cpp.vec_isa_ok": True,
}


def is_intercepted() -> bool:
    """Tell whether `torch.func`, a dispatch mode or forward-mode differentiation is active, or might be."""
    try:
        return is_functional_transform_active() or torch._C._len_torch_dispatch_stack() > 0
    except AttributeError as error:
        report_slow_path(f"this version of torch is not known to it ({summary(error)})")
        return True


def is_functional_transform_active() -> bool:
    """Tell whether `torch.func` or forward-mode differentiation is active. It may raise `AttributeError`."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def evaluated_while_tracing(function: F) -> F:
    """Do what `torch.compiler.assume_constant_result` does, without the second that it takes to import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def with_autograd() -> Any:
    """Return a context that turns autograd back on inside a custom operator."""
    keys = torch._C.DispatchKey
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.AutogradNestedTensor, keys.ADInplaceOrView):
        excluded = excluded.remove(key)
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def can_load_libraries() -> bool:
    """Tell whether `load_library` can work."""
    return hasattr(getattr(torch._C, "_aoti", None), "AOTIModelContainerRunnerCpu")


def load_library(path: Path) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    """Load what `build_library` has written. The public loader imports the compiler, and unpacks into a new folder."""
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run


def guard_holds(guard: types.CodeType, shapes: Sequence[torch.Size]) -> bool:
    """Evaluate the condition that `build_library` gave, for contiguous inputs of these shapes."""
    inputs = {f"t{index}": _Contiguous(shape) for index, shape in enumerate(shapes)}
    return eval(guard, {"math": math, "torch": torch, "L": inputs})


class _Contiguous:
    """What a guard asks of a tensor. A real one would take several times as long, at each new size of image."""

    def __init__(self, shape: torch.Size) -> None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.size, self.stride, self.storage_offset = lambda: shape, lambda: strides, lambda: 0


def build_library(
    function: Callable[..., Sequence[Tensor]],
    shapes: Sequence[Shape],
    dtypes: Sequence[torch.dtype],
    typical: Mapping[str, int],
) -> tuple[Path, str]:
    """Compile a function with AOTInductor, tuned for `typical` sizes. This changes torch for the rest of the process.

    Returns:
        The shared library, and the condition under which it is right, for `guard_holds`.
    """
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
    from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts

    _cover_length_one()
    environment = ShapeEnv()
    mode = FakeTensorMode(shape_env=environment)

    def example(shape: Shape, dtype: torch.dtype) -> Tensor:
        # Axes of one name have one typical size, and "duck" sizing gives them one symbol.
        axes = [DimDynamic.DUCK if isinstance(size, str) else DimDynamic.STATIC for size in shape]
        tensor = torch.empty([typical[size] if isinstance(size, str) else size for size in shape], dtype=dtype)
        return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(axes))

    def contiguous(*tensors: Tensor) -> list[Tensor]:
        return [result.clone(memory_format=torch.contiguous_format) for result in function(*tensors)]

    inputs: Any = tuple(map(example, shapes, dtypes))
    graph = make_fx(contiguous, tracing_mode="symbolic")(*inputs)
    # This computes sizes from the inputs'. A backward pass would otherwise repeat steps only to read their sizes.
    insert_deferred_runtime_asserts(graph, environment, "library", export=True)
    graph.recompile()
    library: Any = torch._inductor.aot_compile(graph, inputs, options=_OPTIONS | _LIBRARY_OPTIONS)
    return Path(library), environment.produce_guards_expression(inputs, ignore_static=False) or "True"


def _cover_length_one() -> None:
    """Let one library serve axes of length 1 as well. The compiler's own flag for that misses its reshapes."""
    from torch._subclasses import fake_impls
    from torch.fx.experimental import _config as shape_config

    shape_config.backed_size_oblivious = True
    strides: Any = fake_impls._compute_stride

    def oblivious_first(*shapes: Any, size_oblivious: bool = False) -> Any:
        return strides(*shapes[:3], size_oblivious=True) or strides(*shapes[:3], size_oblivious=size_oblivious)

    fake_impls._compute_stride = oblivious_first  # type: ignore[assignment]


def compile_in_process(
    function: Any, name: str, shapes: Sequence[Shape]
) -> Callable[[list[Tensor]], Sequence[Tensor] | None]:
    """Wrap a function in `torch.compile`. The result gives None for sizes that have used up their recompilations."""
    from torch.fx.experimental import _config as shape_config

    # The compiler's limit on recompilations is kept on the code object, so each variant gets its own.
    own = types.FunctionType(function.__code__.replace(), function.__globals__, name, closure=function.__closure__)
    compiled = torch.compile(own, dynamic=False, fullgraph=True, options=_OPTIONS)
    dynamic = [[axis for axis, size in enumerate(shape) if isinstance(size, str)] for shape in shapes]

    def run(tensors: list[Tensor]) -> Sequence[Tensor] | None:
        tensors = [tensor.detach() for tensor in tensors]  # The marks below must not stay on the caller's tensors.
        for tensor, axes in zip(tensors, dynamic, strict=True):
            torch._dynamo.maybe_mark_dynamic(tensor, axes)
        # Size-oblivious tracing lets one graph serve axes of length 1 as well.
        oblivious = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
        try:
            with oblivious, torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
                return compiled(*tensors)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            return None

    return run
