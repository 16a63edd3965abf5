"""How an operation runs. This is the only package that knows about compilers, kernels and caches.

A stage writes its mathematics as a plain torch function, registers it with `op`, and calls it. `docs/development.md`
explains the design, and how to add an operation.
"""

from torchfeat._runtime.autograd import recomputed
from torchfeat._runtime.memory import empty
from torchfeat._runtime.operation import Kernel, op
from torchfeat._runtime.splitting import chunk_length, chunks, map_bands, map_chunks
from torchfeat._runtime.tracing import backward_by, constant, is_plain, materialize

__all__ = [
    "Kernel",
    "backward_by",
    "chunk_length",
    "chunks",
    "constant",
    "empty",
    "is_plain",
    "map_bands",
    "map_chunks",
    "materialize",
    "op",
    "recomputed",
]
