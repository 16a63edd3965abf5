"""The functions behind the stages. Each is defined beside the module that wraps it."""

from torchfeat.detection.chamfer import chamfer
from torchfeat.distances.measures import paired, pairwise
from torchfeat.distances.search import nearest
from torchfeat.filters.kernels import gabor_kernels
from torchfeat.subspace.alignment import align

__all__ = ["align", "chamfer", "gabor_kernels", "nearest", "paired", "pairwise"]
