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
from torchfeat.descriptors.gist import GIST
from torchfeat.descriptors.hog import HOG
from torchfeat.descriptors.patches import Patches
from torchfeat.descriptors.sift import DenseSIFT
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.encoding.assignment import HardAssignment, SoftAssignment
from torchfeat.encoding.bag import BagOfWords
from torchfeat.encoding.kernel_map import KernelMap
from torchfeat.encoding.pyramid import SpatialPyramid
from torchfeat.filters.bank import FilterBank
from torchfeat.filters.color import YC1C2, Chromaticity, Grayscale
from torchfeat.filters.derivatives import GaussianDerivatives
from torchfeat.histograms.back_projection import BackProjection
from torchfeat.histograms.histogram import Histogram
from torchfeat.histograms.loss import HistogramLoss
from torchfeat.subspace import *  # noqa: F403
from torchfeat.subspace.pca import PCA

__all__ = [
    "GIST",
    "HOG",
    "PCA",
    "SVM",
    "YC1C2",
    "BackProjection",
    "BagOfWords",
    "Chromaticity",
    "Concat",
    "DenseSIFT",
    "FilterBank",
    "Flatten",
    "GaussianDerivatives",
    "Grayscale",
    "HOGCells",
    "HardAssignment",
    "Histogram",
    "HistogramLoss",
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
__all__ += subspace.__all__  # noqa: F405
