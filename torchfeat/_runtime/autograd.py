"""Gradients that keep only a call's inputs, and compute all else again in the backward pass."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchfeat._runtime.tracing import is_transformed, needs_gradient

Backward = Callable[[Sequence[Any], tuple[int, ...], Tensor], Sequence[Tensor]]
"""From the inputs, the positions of those that need a gradient, and the output's gradient, to their gradients."""


def recomputed(function: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
    """Call `function`, keeping only its inputs for the backward pass, which runs it again."""
    if is_transformed(*tensors) or not needs_gradient(*tensors):
        return function(*tensors)
    return Recomputed.apply(function, function, None, *tensors)


class Recomputed(torch.autograd.Function):
    """Runs `forward`, and then `backward` if there is one. A backward pass that builds a graph runs `plain` instead."""

    @staticmethod
    def forward(
        ctx: Any, plain: Callable[..., Tensor], forward: Callable[..., Tensor], backward: Backward | None, *tensors: Any
    ) -> Tensor:
        # The backward pass belongs to the mode and the job of the forward pass, on whichever thread it runs.
        ctx.plain, ctx.tuned, ctx.context = plain, backward, contextvars.copy_context()
        ctx.save_for_backward(*tensors)
        return forward(*tensors).detach()  # Autograd forbids changing in place a view that was made in here.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needed, run = ctx.needs_input_grad[3:], ctx.context.copy().run
        chosen = tuple(index for index, is_needed in enumerate(needed) if is_needed)
        if ctx.tuned is None or torch.is_grad_enabled() or is_transformed(gradient):
            gradients = iter(run(by_autograd, ctx.plain, ctx.saved_tensors, chosen, gradient))
        else:
            gradients = iter(run(ctx.tuned, ctx.saved_tensors, chosen, gradient))
        return None, None, None, *(next(gradients) if is_needed else None for is_needed in needed)


def by_autograd(
    plain: Callable[..., Tensor], tensors: Sequence[Any], chosen: Sequence[int], gradient: Tensor
) -> Sequence[Tensor]:
    """Run `plain` again, inside a backward pass, and return the gradients of the chosen inputs."""
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of inputs that are, or depend on, one another.
        inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
        wanted: list[Any] = [inputs[index] for index in chosen]
        return torch.autograd.grad(plain(*inputs), wanted, gradient, create_graph=builds_graph, materialize_grads=True)
