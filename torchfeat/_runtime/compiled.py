"""The compiled form of an operation: one piece of code for each set of options and types, which serves all sizes.

On a CPU it is a shared library from AOTInductor, which loads in milliseconds, where `torch.compile` takes seconds even
when its cache is warm. On a GPU it comes from `torch.compile`.
"""

import functools
import importlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import cache, private
from torchfeat._runtime.fingerprint import fingerprint, runtime_sources
from torchfeat._runtime.private import Shape
from torchfeat._runtime.report import log, report_slow_path, summary
from torchfeat._runtime.tracing import tracing

LIBRARY, GUARD = "library.so", "guard.txt"


class Variant(NamedTuple):
    """An operation with its options, types and static sizes fixed. It is a `cache.Recipe`."""

    module: str
    name: str
    options: tuple[tuple[str, Any], ...]
    device: torch.device
    dtypes: tuple[torch.dtype, ...]
    shapes: tuple[Shape, ...]
    differentiate: tuple[int, ...] = ()
    """If not empty, this is the backward pass for these inputs, and takes the output's gradient last."""

    @property
    def label(self) -> str:
        return self.name.lstrip("_") + ("_backward" if self.differentiate else "")

    @property
    def needs_compiler(self) -> bool:
        return True

    def fingerprint(self) -> str:
        operation, sources = self._operation(), runtime_sources("compiled", "private", "tracing")
        return fingerprint(repr(self), operation.definition, operation.typical, sources)

    def build(self, folder: Path) -> None:
        with tracing():
            library, guard = private.build_library(self.function(), self.shapes, self.dtypes, self._operation().typical)
        shutil.copyfile(library, folder / LIBRARY)
        (folder / GUARD).write_text(guard)

    def load(self, folder: Path | None) -> Callable[[list[Tensor]], Sequence[Tensor] | None]:
        assert folder
        library, guard = private.load_library(folder / LIBRARY), compile((folder / GUARD).read_text(), GUARD, "eval")

        @functools.lru_cache(4096)
        def covers(*shapes: torch.Size) -> bool:
            return private.guard_holds(guard, shapes)

        return lambda tensors: library(tensors) if covers(*[tensor.shape for tensor in tensors]) else None

    def function(self) -> Callable[..., tuple[Tensor, ...]]:
        """Return the function of tensors alone that is to be compiled."""
        definition, options, chosen = self._operation().definition, dict(self.options), self.differentiate

        def forward(*tensors: Tensor) -> tuple[Tensor, ...]:
            return (definition(*tensors, **options),)

        def backward(*tensors: Tensor) -> tuple[Tensor, ...]:
            def of_chosen(*values: Tensor) -> Tensor:
                inputs = list(tensors[:-1])
                for index, value in zip(chosen, values, strict=True):
                    inputs[index] = value
                return definition(*inputs, **options)

            return torch.func.vjp(of_chosen, *[tensors[index] for index in chosen])[1](tensors[-1])

        return backward if chosen else forward

    def run(self, tensors: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """Run the code, or return None for sizes that it does not cover. It raises what `cache.code_of` does."""
        inputs = [(tensor.detach() if tensor.requires_grad else tensor).contiguous() for tensor in tensors]
        if self.device.type != "cpu":
            return self.run_in_process(inputs)
        try:
            if (results := cache.code_of(self)(inputs)) is not None:
                return results
        except (AttributeError, NameError, TypeError) as error:  # One of torch's private interfaces has changed.
            cache.give_up(self, f"compiled code cannot be run ({summary(error)})")
            return None
        # The compiler sometimes assumes that an axis is longer than 1. Axes of that length then become static.
        shapes = tuple(
            tuple(1 if size == 1 else axis for axis, size in zip(shape, tensor.shape, strict=True))
            for shape, tensor in zip(self.shapes, tensors, strict=True)
        )
        if shapes != self.shapes:
            return self._replace(shapes=shapes).run(inputs)
        report_slow_path(f"the compiled code of {self.label} does not cover these sizes")
        return None

    def run_in_process(self, tensors: list[Tensor]) -> Sequence[Tensor] | None:
        """Run the code from `torch.compile`, which builds it at the first call."""
        try:
            if self not in cache.loaded:
                log.info("Waiting while %s is compiled for %s", self.label, self.device)
                cache.loaded[self] = private.compile_in_process(self.function(), self.name, self.shapes)
            code = cache.loaded[self]
            return code(tensors) if code else None
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            cache.give_up(self, f"compiling {self.label} failed ({summary(error)})")
            return None

    def _operation(self) -> Any:
        return getattr(importlib.import_module(self.module), self.name).operation
