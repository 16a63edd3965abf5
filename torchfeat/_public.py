"""The names that `torchfeat` exports."""

import torchfeat.applications as applications
import torchfeat.functional as functional
from torchfeat._runtime.policy import fusion
from torchfeat.applications.clustering import PixelFeatures
from torchfeat.classifiers.faces import FaceRecognizer
from torchfeat.classifiers.neighbors import NearestNeighbors
from torchfeat.classifiers.svm import SVM
from torchfeat.codebooks.hashing import HashedCodebook
from torchfeat.codebooks.kmeans import KMeans
from torchfeat.codebooks.mixture import GaussianMixture
from torchfeat.codebooks.tree import VocabularyTree
from torchfeat.core.checks import NotFittedError
from torchfeat.core.keypoints import Keypoints
from torchfeat.core.normalize import Normalize
from torchfeat.core.pipeline import Concat, Pipeline
from torchfeat.core.reshape import Flatten, Resize
from torchfeat.core.saving import load, save
from torchfeat.core.stage import Stage
from torchfeat.descriptors.backbone import Backbone
from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.gist import GIST
from torchfeat.descriptors.hog import HOG
from torchfeat.descriptors.keypoints import KeypointPatches, KeypointSIFT
from torchfeat.descriptors.moments import Moments
from torchfeat.descriptors.patches import Patches
from torchfeat.descriptors.sift import DenseSIFT
from torchfeat.detection.chamfer import ChamferMatcher
from torchfeat.detection.circles import HoughCircles
from torchfeat.detection.lines import HoughLines
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.encoding.assignment import HardAssignment, SoftAssignment
from torchfeat.encoding.bag import BagOfWords
from torchfeat.encoding.kernel_map import KernelMap
from torchfeat.encoding.llc import LLC
from torchfeat.encoding.pyramid import SpatialPyramid
from torchfeat.encoding.residuals import VLAD, FisherVector
from torchfeat.encoding.tfidf import TfIdf
from torchfeat.filters.bank import FilterBank
from torchfeat.filters.color import YC1C2, Chromaticity, Grayscale
from torchfeat.filters.derivatives import GaussianDerivatives
from torchfeat.filters.distance import DistanceTransform
from torchfeat.filters.edges import EdgeMap
from torchfeat.histograms.back_projection import BackProjection
from torchfeat.histograms.histogram import Histogram
from torchfeat.histograms.loss import HistogramLoss
from torchfeat.subspace.anomaly import SubspaceAnomaly
from torchfeat.subspace.batch import BatchPCA
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.ica import ICA
from torchfeat.subspace.lda import LDA
from torchfeat.subspace.nmf import NMF
from torchfeat.subspace.parametric import ParametricEigenspace
from torchfeat.subspace.pca import PCA
from torchfeat.subspace.scorer import EigenspaceScorer

__all__ = [
    "CCA",
    "GIST",
    "HOG",
    "ICA",
    "LDA",
    "LLC",
    "NMF",
    "PCA",
    "SVM",
    "VLAD",
    "YC1C2",
    "BackProjection",
    "Backbone",
    "BagOfWords",
    "BatchPCA",
    "ChamferMatcher",
    "Chromaticity",
    "Concat",
    "DenseSIFT",
    "DistanceTransform",
    "EdgeMap",
    "EigenspaceScorer",
    "FaceRecognizer",
    "FilterBank",
    "FisherVector",
    "Flatten",
    "GaussianDerivatives",
    "GaussianMixture",
    "Grayscale",
    "HOGCells",
    "HardAssignment",
    "HashedCodebook",
    "Histogram",
    "HistogramLoss",
    "HoughCircles",
    "HoughLines",
    "KMeans",
    "KernelMap",
    "KeypointPatches",
    "KeypointSIFT",
    "Keypoints",
    "Moments",
    "NearestNeighbors",
    "Normalize",
    "NotFittedError",
    "ParametricEigenspace",
    "Patches",
    "Pipeline",
    "PixelFeatures",
    "Resize",
    "SlidingWindowDetector",
    "SoftAssignment",
    "SpatialPyramid",
    "Stage",
    "SubspaceAnomaly",
    "TfIdf",
    "VocabularyTree",
    "applications",
    "functional",
    "fusion",
    "load",
    "save",
]
