"""Operations under an outer `torch.compile` on a CPU, where each is one `torch.library` operator.

The compiler would otherwise trace the definition, and lose the kernels, the chunks and the tuned options. Export, ONNX
and `torch.func` still see the definition, and so does the compiler with `fusion("off")`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import policy, private
from torchfeat._runtime.splitting import map_chunks
from torchfeat._runtime.tracing import needs_gradient, tracing


class _Call(NamedTuple):
    """All of a call but its tensors. In a graph its `repr` stands for it, so that cached graphs stay right."""

    name: str
    options: tuple[tuple[str, Any], ...]
    is_given: tuple[bool, ...]
    """For each positional argument, whether it is a tensor and not None."""

    def operation(self) -> Any:
        from torchfeat._runtime.operation import OPERATIONS

        return OPERATIONS[self.name]

    def arguments(self, tensors: Sequence[Tensor]) -> list[Tensor | None]:
        given = iter(tensors)
        return [next(given) if is_given else None for is_given in self.is_given]


_calls: dict[str, _Call] = {}

_FLOATS_PER_ELEMENT = 4
"""The numbers that a compiled operation typically touches for each element of its first tensor."""


def applies(tensors: Sequence[Any], trains_fast: bool) -> bool:
    """Tell whether a traced call is to become an operator. Without a tuned backward pass, gradients are traced."""
    return (
        torch.compiler.is_dynamo_compiling()
        and tensors[0].device.type == "cpu"
        and (trains_fast or not needs_gradient(*tensors))
        and _is_wanted()
    )


@private.evaluated_while_tracing
def _is_wanted() -> bool:
    try:
        is_seen_through = torch.compiler.is_exporting() or private.is_functional_transform_active()
        private.with_autograd()  # Only to see that it still exists.
    except (AttributeError, TypeError):
        return False
    return not is_seen_through and policy.current_mode() != "off"


def call(name: str, tensors: Sequence[Tensor | None], options: dict[str, Any]) -> Any:
    """Record a call in the graph that is being traced."""
    key = _register(name, _fixed(tuple(options.items())), tuple([tensor is not None for tensor in tensors]))
    results = _forward([tensor for tensor in tensors if tensor is not None], key)
    return results[0] if len(results) == 1 else tuple(results)


def _fixed(value: Any) -> Any:
    """Specialise the graph on the numbers in an option, which the compiler may have made symbolic."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, tuple):
        parts = [_fixed(part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return guard_scalar(value) if isinstance(value, (int, float)) else value


@private.evaluated_while_tracing
def _register(name: str, options: tuple[tuple[str, Any], ...], is_given: tuple[bool, ...]) -> str:
    described = _Call(name, options, is_given)
    _calls[repr(described)] = described
    return repr(described)


def _fresh(results: Tensor | Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return results as an operator must: contiguous, and in memory of their own."""
    taken = {tensor.untyped_storage().data_ptr() for tensor in inputs}
    fresh = []
    for result in [results] if isinstance(results, Tensor) else results:
        is_shared = result.untyped_storage().data_ptr() in taken or result.storage_offset()
        fresh.append(result.clone(memory_format=torch.contiguous_format) if is_shared else result.contiguous())
        taken.add(fresh[-1].untyped_storage().data_ptr())
    return fresh


def _in_chunks(run: Callable[..., Tensor], operation: Any, tensors: Sequence[Tensor]) -> Tensor:
    """Split a compiled operation over its first axis, as the stage would have done had it not been traced."""
    is_split = [axes[0] == operation.axes[-1][0] for axes in operation.axes[: len(tensors)]]

    def of_chunk(*pieces: Tensor | None) -> Tensor:
        return run(*[whole if piece is None else piece for piece, whole in zip(pieces, tensors, strict=True)])

    batches = [tensor if split else None for tensor, split in zip(tensors, is_split, strict=True)]
    return map_chunks(of_chunk, *batches, floats_each=_FLOATS_PER_ELEMENT * tensors[0].shape[1:].numel())


@torch.library.custom_op("torchfeat::forward", mutates_args=())
def _forward(tensors: list[Tensor], key: str) -> list[Tensor]:
    described = _calls[key]
    operation = described.operation()

    def run(*tensors: Tensor) -> Any:
        return operation.run(described.arguments(tensors), dict(described.options))

    with torch.no_grad():
        return _fresh(_in_chunks(run, operation, tensors) if operation.axes else run(*tensors), tensors)


@_forward.register_fake
def _(tensors: list[Tensor], key: str) -> list[Tensor]:
    described = _calls[key]
    with tracing(), torch.no_grad():
        results = described.operation().definition(*described.arguments(tensors), **dict(described.options))
    return [result.new_empty(result.shape) for result in ([results] if isinstance(results, Tensor) else results)]


@torch.library.custom_op("torchfeat::backward", mutates_args=())
def _backward(tensors: list[Tensor], chosen: list[int], gradient: Tensor, key: str) -> list[Tensor]:
    described = _calls[key]
    places = [place for place, is_given in enumerate(described.is_given) if is_given]
    operation = described.operation()

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        leaves = [tensor.detach().requires_grad_(index in chosen) for index, tensor in enumerate(tensors[:-1])]
        positions = tuple(places[index] for index in chosen)
        return operation.backward(dict(described.options), described.arguments(leaves), positions, tensors[-1])

    with private.with_autograd(), torch.no_grad():
        if operation.axes and chosen == [0]:
            gradients: Sequence[Tensor] = [_in_chunks(lambda *part: run(*part)[0], operation, [*tensors, gradient])]
        else:
            gradients = run(*tensors, gradient)
    typed = [found.to(tensors[index].dtype) for index, found in zip(chosen, gradients, strict=True)]
    return _fresh(typed, [*tensors, gradient])


@_backward.register_fake
def _(tensors: list[Tensor], chosen: list[int], gradient: Tensor, key: str) -> list[Tensor]:
    return [tensors[index].new_empty(tensors[index].shape) for index in chosen]


def _remember(ctx: Any, inputs: tuple[list[Tensor], str], output: list[Tensor]) -> None:
    tensors, ctx.key = inputs
    ctx.chosen = [index for index, tensor in enumerate(tensors) if tensor.requires_grad]
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[list[Tensor | None], None]:
    tensors = list(ctx.saved_tensors)
    found = dict(zip(ctx.chosen, _backward(tensors, ctx.chosen, gradients[0], ctx.key), strict=True))
    return [found.get(index) for index in range(len(tensors))], None


_forward.register_autograd(_differentiate, setup_context=_remember)
