"""Compiled code for a GPU, from `torch.compile`."""

import functools
import types
from collections.abc import Sequence

import torch
from torch import Tensor

from torchfeat.core.fusion.variant import COMPILER_OPTIONS, Kernel, Variant


class CompileError(RuntimeError):
    """The compiler failed on a variant."""


def kernel(variant: Variant) -> Kernel:
    """Return `variant`, to be compiled at its first call."""
    from torch.fx.experimental import _config as shape_config

    plain = variant.plain()
    # The compiler's limit on recompilations is kept on the code object, so each variant gets its own.
    own = types.FunctionType(plain.__code__.replace(), plain.__globals__, variant.name, closure=plain.__closure__)
    compiled = torch.compile(own, dynamic=False, fullgraph=True, options=COMPILER_OPTIONS)
    oblivious = functools.partial(shape_config.patch, backed_size_oblivious=True)  # type: ignore[attr-defined]
    dynamic = [[axis for axis, size in enumerate(shape) if isinstance(size, str)] for shape in variant.shapes]

    def run(tensors: list[Tensor]) -> Sequence[Tensor] | None:
        tensors = [tensor.detach() for tensor in tensors]  # The marks below must not stay on the caller's tensors.
        for tensor, axes in zip(tensors, dynamic, strict=True):
            torch._dynamo.maybe_mark_dynamic(tensor, axes)
        try:
            # Size-oblivious tracing lets one graph serve axes of length 1 as well.
            with oblivious(), torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
                return compiled(*tensors)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            return None
        except torch._dynamo.exc.TorchDynamoException as error:
            raise CompileError(f"compiling {variant.name} failed: {str(error).splitlines()[0]}") from error

    return run
