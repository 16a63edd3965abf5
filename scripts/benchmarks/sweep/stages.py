"""Every public stage, with the kind of its input and its best peer. Settings are mostly not the defaults."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import torchfeat as tf
from benchmarks.sweep import peers
from benchmarks.sweep.inputs import data


class Entry(NamedTuple):
    """A stage to time. `call` replaces its forward pass, where that is not what users call."""

    build: Callable[[], tf.Stage]
    kind: str
    peer: peers.Peer | None = None
    call: Callable[[Any, torch.Tensor], Any] = lambda stage, x: stage(x)
    labels: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = lambda x, y: y


def _words(encoder: Callable[[Any], Any], count: int = 300, levels: tuple[int, ...] = (1, 3)) -> tf.Stage:
    return tf.BagOfWords(encoder(tf.KMeans(count)), tf.SpatialPyramid(levels))


def _detector() -> tf.Stage:
    weights = torch.randn(6 * 9 * 36, generator=torch.Generator().manual_seed(0))
    return tf.SlidingWindowDetector(tf.HOG(), tf.SVM.from_weights(weights, -50.0), (56, 80), scale_step=1.2)


def _template() -> torch.Tensor:
    return data("edges", "odd")[0][0, 0, 60:105, 100:151]


def _predict(stage: Any, x: torch.Tensor) -> Any:
    return stage.predict(x)


def _detect(stage: Any, x: torch.Tensor) -> Any:
    return stage.detect(x)


def _leading(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return x[:, :20].log()


STAGES = {
    "Resize": Entry(lambda: tf.Resize((150, 110)), "images", peers.RESIZE),
    "Flatten": Entry(tf.Flatten, "images"),
    "Grayscale": Entry(tf.Grayscale, "images", peers.GRAY),
    "YC1C2": Entry(tf.YC1C2, "images"),
    "Chromaticity": Entry(tf.Chromaticity, "images"),
    "GaussianDerivatives": Entry(lambda: tf.GaussianDerivatives(sigma=1.5), "images", peers.DERIVATIVES),
    "FilterBank": Entry(lambda: tf.FilterBank("schmid"), "images", peers.FILTERS),
    "FilterBank, mr8": Entry(lambda: tf.FilterBank("mr8", contrast=0.03, step=2), "images"),
    "EdgeMap": Entry(tf.EdgeMap, "images", peers.CANNY),
    "EdgeMap, soft": Entry(lambda: tf.EdgeMap(soft=True), "images"),
    "DistanceTransform": Entry(tf.DistanceTransform, "edges", peers.DISTANCES),
    "Histogram": Entry(lambda: tf.Histogram(10), "images"),
    "Histogram, hard": Entry(lambda: tf.Histogram(16, kernel="hard", normalize=False), "images", peers.HISTOGRAM),
    "HistogramLoss": Entry(tf.HistogramLoss, "images", call=lambda loss, x: loss(x, x.detach().flip(1))),
    "BackProjection": Entry(tf.BackProjection, "images"),
    "BackProjection, hard": Entry(
        lambda: tf.BackProjection(tf.Histogram(32, kernel="hard"), None), "images", peers.BACK_PROJECTION
    ),
    "HOG": Entry(lambda: tf.HOG.preset("opencv"), "images", peers.HOG),
    "HOG, felzenszwalb": Entry(lambda: tf.HOG.preset("felzenszwalb"), "images", peers.FELZENSZWALB),
    "HOGCells": Entry(lambda: tf.HOGCells(6, bins=12, signed=True), "images"),
    "DenseSIFT": Entry(lambda: tf.DenseSIFT.preset("vlfeat", bin_size=6, step=6), "images", peers.DENSE_SIFT),
    "KeypointSIFT": Entry(lambda: tf.KeypointSIFT(300), "images", peers.SIFT),
    "KeypointPatches": Entry(lambda: tf.KeypointPatches(300), "images"),
    "Patches": Entry(lambda: tf.Patches(7, 5, normalize=True), "images"),
    "GIST": Entry(tf.GIST, "images"),
    "Moments": Entry(tf.Moments, "images", peers.MOMENTS),
    "PixelFeatures": Entry(tf.PixelFeatures, "images"),
    "Backbone": Entry(lambda: tf.Pipeline(tf.Resize(128), tf.Backbone(weights=None)), "images"),
    "SlidingWindowDetector": Entry(_detector, "images", call=_detect),
    "ChamferMatcher": Entry(lambda: tf.ChamferMatcher(_template(), angles=[0, 90, 180]), "edges", peers.CHAMFER),
    "HoughLines": Entry(tf.HoughLines, "edges", peers.LINES),
    "HoughCircles": Entry(lambda: tf.HoughCircles(range(12, 18)), "edges", peers.CIRCLES),
    "SubspaceAnomaly": Entry(lambda: tf.SubspaceAnomaly(tf.Patches(8, 8), tf.PCA(12)), "images"),
    "Normalize": Entry(tf.Normalize, "vectors", peers.scikit("preprocessing.Normalizer")),
    "Normalize, standardize": Entry(
        lambda: tf.Normalize("standardize"), "vectors", peers.scikit("preprocessing.StandardScaler")
    ),
    "Normalize, power": Entry(lambda: tf.Normalize("power"), "maps"),
    "Concat": Entry(lambda: tf.Concat(tf.Flatten(), tf.Flatten()), "maps"),
    "PCA": Entry(lambda: tf.PCA(20), "vectors", peers.scikit("decomposition.PCA", peers.same_span, n_components=20)),
    "PCA, maps": Entry(lambda: tf.PCA(50, whiten=True), "maps"),
    "BatchPCA": Entry(lambda: tf.BatchPCA(8), "tokens"),
    "LDA": Entry(tf.LDA, "vectors", peers.scikit("discriminant_analysis.LinearDiscriminantAnalysis", peers.same_span)),
    "ICA": Entry(
        lambda: tf.ICA(20), "vectors", peers.scikit("decomposition.FastICA", peers.same_span, n_components=20)
    ),
    "NMF": Entry(lambda: tf.NMF(20), "vectors", peers.scikit("decomposition.NMF", peers.same_span, n_components=20)),
    "CCA": Entry(lambda: tf.CCA(5), "vectors", labels=_leading),
    "ParametricEigenspace": Entry(
        lambda: tf.ParametricEigenspace(tf.PCA(20)),
        "vectors",
        labels=lambda x, y: torch.stack([y, torch.arange(len(y)) // 7], 1).float(),
    ),
    "EigenspaceScorer": Entry(lambda: tf.EigenspaceScorer(tf.PCA(20)), "vectors"),
    "KMeans": Entry(
        lambda: tf.KMeans(100),
        "vectors",
        peers.scikit("cluster.KMeans", peers.as_tight, "predict", n_clusters=100),
        _predict,
    ),
    "KMeans, maps": Entry(lambda: tf.KMeans(300), "maps"),
    "GaussianMixture": Entry(
        lambda: tf.GaussianMixture(24),
        "vectors",
        peers.scikit(
            "mixture.GaussianMixture",
            peers.as_tight,
            "predict",
            n_components=24,
            covariance_type="diag",
            reg_covar=1e-9,
        ),
        _predict,
    ),
    "VocabularyTree": Entry(lambda: tf.VocabularyTree(10, 3), "maps", call=_predict),
    "HashedCodebook": Entry(lambda: tf.HashedCodebook(1000), "maps", call=_predict),
    "HardAssignment": Entry(lambda: _words(tf.HardAssignment), "maps"),
    "SoftAssignment": Entry(lambda: _words(tf.SoftAssignment), "maps"),
    "LLC": Entry(lambda: _words(tf.LLC), "maps"),
    "VLAD": Entry(lambda: _words(tf.VLAD, 48, (1,)), "maps"),
    "FisherVector": Entry(lambda: tf.BagOfWords(tf.FisherVector(tf.GaussianMixture(24))), "maps"),
    "SpatialPyramid": Entry(lambda: tf.SpatialPyramid((1, 3)), "maps"),
    "SpatialPyramid, max": Entry(lambda: tf.SpatialPyramid((1, 3), "max"), "maps"),
    "KernelMap": Entry(
        lambda: tf.KernelMap(interval=0.5),
        "vectors",
        peers.scikit("kernel_approximation.AdditiveChi2Sampler", peers.same_products),
    ),
    "TfIdf": Entry(tf.TfIdf, "vectors"),
    "SVM": Entry(
        lambda: tf.SVM(C=100), "vectors", peers.scikit("svm.LinearSVC", peers.as_accurate, "predict", C=100), _predict
    ),
    "SVM, rbf": Entry(
        lambda: tf.SVM("rbf"), "vectors", peers.scikit("svm.SVC", peers.as_accurate, "predict"), _predict
    ),
    "NearestNeighbors": Entry(
        lambda: tf.NearestNeighbors(5),
        "vectors",
        peers.scikit("neighbors.KNeighborsClassifier", peers.as_accurate, "predict"),
        _predict,
    ),
    "FaceRecognizer": Entry(lambda: tf.FaceRecognizer(tf.PCA(20)), "vectors", call=_predict),
}
