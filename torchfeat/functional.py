"""The functions behind the stages. Each is defined beside the module that wraps it."""

from torchfeat.distances.measures import pairwise
from torchfeat.distances.search import nearest

__all__ = ["nearest", "pairwise"]
