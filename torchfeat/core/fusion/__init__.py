"""The one place that knows about compilation.

A stage writes its algorithm as a plain torch function and marks it `@fused`. `policy` decides when a call is worth
compiling, `function` dispatches it and gives it a gradient, and `cpu` and `gpu` get the compiled code.
"""

from torchfeat.core.fusion.function import by_autograd, fused, recomputed
from torchfeat.core.fusion.handwritten import gpu_kernels, kernels, with_adjoint
from torchfeat.core.fusion.policy import expecting, fusion, is_plain, job, needs_gradient
from torchfeat.core.fusion.tracing import backward_by, constant, is_transformed, materialize

__all__ = [
    "backward_by",
    "by_autograd",
    "constant",
    "expecting",
    "fused",
    "fusion",
    "gpu_kernels",
    "is_plain",
    "is_transformed",
    "job",
    "kernels",
    "materialize",
    "needs_gradient",
    "recomputed",
    "with_adjoint",
]
