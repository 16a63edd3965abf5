"""The process that builds one CPU library: `python -m torchfeat.core.fusion.build VARIANT FOLDER`."""

import ast
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor.package import package_aoti
from torch._subclasses import FakeTensorMode, fake_impls
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts

from torchfeat.core.fusion.cpu import GUARD, LIBRARY
from torchfeat.core.fusion.variant import COMPILER_OPTIONS, Shape, Variant

_OPTIONS = {
    "aot_inductor.package": True,
    # The number of threads is read at run time. Planning for many lets one large image use them all.
    "cpp.dynamic_threads": True,
    "cpp.threads": 16,
}


def build(variant: Variant, folder: Path) -> None:
    """Write the library for `variant`, and the condition on its inputs under which it is right."""
    function, typical = variant.plain(), variant.definition().typical
    shapes = ShapeEnv()
    mode = FakeTensorMode(shape_env=shapes)

    def example(shape: Shape, dtype: str) -> Tensor:
        # Axes of one name have one typical size, and "duck" sizing gives them one symbol.
        axes = [DimDynamic.DUCK if size in typical else DimDynamic.STATIC for size in shape]
        tensor = torch.empty([typical.get(size, size) for size in shape], dtype=getattr(torch, dtype))
        return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(axes))

    def traced(*tensors: Tensor) -> list[Tensor]:
        return [result.clone(memory_format=torch.contiguous_format) for result in function(*tensors)]

    inputs: Any = tuple(map(example, variant.shapes, variant.dtypes))
    graph = make_fx(traced, tracing_mode="symbolic")(*inputs)
    # This computes sizes from the inputs'. A backward pass would otherwise repeat steps only to read their sizes.
    insert_deferred_runtime_asserts(graph, shapes, variant.name, export=True)
    graph.recompile()
    files: Any = torch._inductor.aot_compile(graph, inputs, options=COMPILER_OPTIONS | _OPTIONS)
    folder.mkdir()
    package_aoti(str(folder / LIBRARY), files)
    (folder / GUARD).write_text(shapes.produce_guards_expression(inputs, ignore_static=False) or "True")


def _cover_length_one() -> None:
    """Let one library serve axes of length 1 as well. The compiler's own flag for that misses its reshapes."""
    shape_config.backed_size_oblivious = True
    strides: Any = fake_impls._compute_stride

    def oblivious_first(*shapes: Any, size_oblivious: bool = False) -> Any:
        return strides(*shapes[:3], size_oblivious=True) or strides(*shapes[:3], size_oblivious=size_oblivious)

    fake_impls._compute_stride = oblivious_first  # type: ignore[assignment]


if __name__ == "__main__":
    torch.compiler._is_compiling_flag = True  # As `torch.export` sets it, which cannot trace a backward pass.
    _cover_length_one()
    build(Variant(*ast.literal_eval(sys.argv[1])), Path(sys.argv[2]))
