"""Classical image representations as batched, differentiable torch modules."""

from torchfeat import functional
from torchfeat.classifiers.neighbors import NearestNeighbors
from torchfeat.classifiers.svm import SVM
from torchfeat.codebooks.kmeans import KMeans
from torchfeat.core.checks import NotFittedError
from torchfeat.core.fusion import fusion
from torchfeat.core.normalize import Normalize
from torchfeat.core.pipeline import Concat, Pipeline
from torchfeat.core.reshape import Flatten, Resize
from torchfeat.core.saving import load, save
from torchfeat.core.stage import Stage
from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.hog import HOG
from torchfeat.descriptors.patches import Patches
from torchfeat.descriptors.sift import DenseSIFT
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.encoding.assignment import HardAssignment, SoftAssignment
from torchfeat.encoding.bag import BagOfWords
from torchfeat.encoding.kernel_map import KernelMap
from torchfeat.encoding.pyramid import SpatialPyramid
from torchfeat.subspace.pca import PCA

__all__ = [
    "HOG",
    "PCA",
    "SVM",
    "BagOfWords",
    "Concat",
    "DenseSIFT",
    "Flatten",
    "HOGCells",
    "HardAssignment",
    "KMeans",
    "KernelMap",
    "NearestNeighbors",
    "Normalize",
    "NotFittedError",
    "Patches",
    "Pipeline",
    "Resize",
    "SlidingWindowDetector",
    "SoftAssignment",
    "SpatialPyramid",
    "Stage",
    "functional",
    "fusion",
    "load",
    "save",
]
