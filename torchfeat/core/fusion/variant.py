"""The description of one piece of compiled code."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Shape = tuple[int | str, ...]
"""A size for each static axis, and a name for each dynamic one."""

Kernel = Callable[[list[Tensor]], Sequence[Tensor] | None]
"""Compiled code. It returns None for sizes that it was not compiled for."""

COMPILER_OPTIONS: dict[str, Any] = {
    # Fused multiply-add, and nothing that reorders arithmetic or flushes small numbers.
    "cpp.enable_floating_point_contract_flag": "fast",
    # Fused functions compute their indices in range, and say with `materialize` where loops end.
    "assert_indirect_indexing": False,
    "realize_opcount_threshold": 1000,
    "realize_reads_threshold": 100,
    "realize_acc_reads_threshold": 100,
    "unroll_reductions_threshold": 10,
}


class Variant(NamedTuple):
    """A fused function with its options, types and static sizes fixed. Its `repr` is a Python literal."""

    module: str
    name: str
    options: tuple[tuple[str, Any], ...]
    device: str
    dtypes: tuple[str, ...]
    shapes: tuple[Shape, ...]
    differentiate: tuple[int, ...] = ()
    """If not empty, this is the backward pass for these inputs, and takes the output's gradient last."""

    def definition(self) -> Any:
        """Return the `@fused` function."""
        return getattr(importlib.import_module(self.module), self.name)

    def plain(self) -> Callable[..., tuple[Tensor, ...]]:
        """Return the function of tensors alone that is to be compiled."""
        function, options, chosen = self.definition().__wrapped__, dict(self.options), self.differentiate

        def forward(*tensors: Tensor) -> tuple[Tensor, ...]:
            return (function(*tensors, **options),)

        def backward(*tensors: Tensor) -> tuple[Tensor, ...]:
            def of_chosen(*values: Tensor) -> Tensor:
                inputs = list(tensors[:-1])
                for index, value in zip(chosen, values, strict=True):
                    inputs[index] = value
                return function(*inputs, **options)

            return torch.func.vjp(of_chosen, *[tensors[index] for index in chosen])[1](tensors[-1])

        return backward if chosen else forward
