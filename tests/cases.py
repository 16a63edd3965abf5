"""The stages that the contract is checked on, and the table of exemptions."""

import importlib.util

import torch

from tests.applications import cases as applications
from tests.case import COLOR, IMAGES, MAPS, SETS, VECTORS, Case
from tests.encoding import cases as encoding
from tests.subspace import cases as subspace
from torchfeat import (
    GIST,
    HOG,
    PCA,
    SVM,
    YC1C2,
    BackProjection,
    BagOfWords,
    ChamferMatcher,
    Chromaticity,
    Concat,
    DenseSIFT,
    DistanceTransform,
    EdgeMap,
    FilterBank,
    Flatten,
    GaussianDerivatives,
    Grayscale,
    HardAssignment,
    Histogram,
    HistogramLoss,
    HOGCells,
    HoughCircles,
    HoughLines,
    KernelMap,
    KMeans,
    NearestNeighbors,
    Normalize,
    Patches,
    Pipeline,
    Resize,
    SlidingWindowDetector,
    SoftAssignment,
    SpatialPyramid,
    Stage,
)
from torchfeat.core.checks import check_features
from torchfeat.core.layout import to_float


def whole_chain(trainable):
    return Pipeline(
        features=DenseSIFT(3, 3),
        reduce=PCA(10, trainable=trainable),
        words=BagOfWords(SoftAssignment(KMeans(8, trainable=trainable), 3), SpatialPyramid((1, 2))),
        classifier=SVM("intersection", trainable=trainable),
    )


class Joined(Stage):
    """Makes one tensor of a detector's score maps."""

    def forward(self, maps):
        return torch.cat([each.flatten(1) for each in maps], 1)


class AgainstItsSquare(Stage):
    """Gives a loss the second input that it needs."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def forward(self, x):
        check_features(self, x)
        return self.loss(x, to_float(x).square())[:, None]

    def _fit(self, stream):
        self.loss._fit(stream)


def loss(histogram, measure):
    return AgainstItsSquare(HistogramLoss(histogram, measure, reduction="none"))


def kernels(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) / shape[1]


EDGES = (1, 7, 6)
EVERY_DERIVATIVE = ["smoothed", "dx", "dy", "dxx", "dxy", "dyy", "magnitude", "laplacian"]


def detector(scorer):
    features = HOG(4, bins=4, interpolate_space=False)
    options = {"min_scale": 0.9, "scale_step": 1.3, "mining_rounds": 1}
    return Pipeline(SlidingWindowDetector(features, scorer, IMAGES[1:], **options), Joined())


CASES = {
    "flatten": Case(lambda _: Flatten(), MAPS),
    "resize": Case(lambda _: Resize((9, 30)), COLOR),
    "l1": Case(lambda _: Normalize("l1"), VECTORS),
    "l2": Case(lambda _: Normalize(), MAPS),
    "power": Case(lambda _: Normalize("power"), SETS),
    "standardize": Case(lambda t: Normalize("standardize", trainable=t), MAPS),
    "concat": Case(lambda t: Concat(PCA(3, trainable=t), more=KMeans(4, trainable=t)), MAPS),
    "pipeline": Case(whole_chain, IMAGES),
    "gray": Case(lambda _: Grayscale(), COLOR),
    "yc1c2": Case(lambda _: YC1C2(), COLOR),
    "chromaticity": Case(lambda _: Chromaticity(), COLOR),
    "derivatives": Case(lambda _: GaussianDerivatives(["magnitude", "dxy"], [0.5, 9], step=2), COLOR),
    "derivatives_steered": Case(
        lambda _: GaussianDerivatives(EVERY_DERIVATIVE, 0.5, color="separate", steer=True), (2, 5, 6)
    ),
    "direction": Case(lambda _: GaussianDerivatives("direction", 0.5), (1, 5, 6)),
    "bank_direct": Case(lambda t: FilterBank(kernels(4, 3, 2), "energy", color="separate", trainable=t), COLOR),
    "bank_mr8": Case(lambda t: FilterBank("mr8", standardize=True, contrast=0.03, step=3, trainable=t), IMAGES),
    "edges_soft": Case(lambda _: EdgeMap(0.7, 0.1, 1.0, soft=True), COLOR),
    "distance": Case(lambda _: DistanceTransform(), (2, 5, 6)),
    "distance_soft": Case(lambda _: DistanceTransform(soft=True), (2, 5, 6)),
    "chamfer": Case(lambda _: ChamferMatcher(torch.eye(3), [1, 1.5], [0, 70], truncate=3), EDGES),
    "chamfer_oriented": Case(lambda _: ChamferMatcher(torch.eye(3), orientation_weight=2), EDGES),
    "lines": Case(lambda _: HoughLines(7), EDGES),
    "circles": Case(lambda _: HoughCircles([1, 2, 4]), EDGES),
    "gist": Case(lambda _: GIST(16, 2, 4, (2, 3)), COLOR),
    "histogram": Case(lambda t: Histogram([3, 4, 2], grid=2, circular=[True, False, False], trainable=t), COLOR),
    "histogram_gaussian": Case(lambda t: Histogram(5, None, "gaussian", group=2, sigma=0.4, trainable=t), SETS),
    "histogram_hard": Case(lambda _: Histogram(4, (0.1, 0.9), "hard", group=3, outside="drop"), MAPS),
    "histogram_loss": Case(lambda t: loss(Histogram(6, (-0.2, 0.9), group=1, trainable=t), "emd"), (2, 9)),
    "histogram_loss_joint": Case(lambda _: loss(Histogram(3, None, "gaussian", grid=(1, 2)), "jeffreys"), (2, 5, 6)),
    "back_projection": Case(lambda t: BackProjection(Histogram(3, None, trainable=t)), (2, 5, 6), classes=2),
    "back_projection_image": Case(lambda _: BackProjection(Histogram(4), "image"), (2, 9)),
    "sift": Case(lambda _: DenseSIFT(4, 4), COLOR),
    "sift_scales": Case(lambda _: DenseSIFT([2, 3], 5, root=True), IMAGES),
    "hog": Case(lambda _: HOG(4), COLOR),
    "hog_options": Case(lambda _: HOG((3, 4), (2, 1), 5, intensity="log", color="gray", norm="l1-sqrt"), COLOR),
    "hog_skimage": Case(lambda _: HOG.preset("skimage", cell_size=4, vector=True), IMAGES),
    "hog_felzenszwalb": Case(lambda _: HOG.preset("felzenszwalb", cell_size=4, bins=6), IMAGES),
    "hog_maskfeat": Case(lambda _: HOG.preset("maskfeat", cell_size=4), COLOR),
    "hog_cells": Case(lambda _: HOGCells(5, 3, signed=True, blur=0.5), IMAGES),
    "detector": Case(lambda t: detector(SVM(tol=1e-12, trainable=t)), IMAGES, classes=2),
    "detector_neighbors": Case(lambda t: detector(NearestNeighbors(trainable=t)), IMAGES, classes=2),
    "patches": Case(lambda _: Patches(5, 3), COLOR),
    "patches_normalized": Case(lambda _: Patches(4, 4, normalize=True), IMAGES),
    "pca": Case(lambda t: PCA(4, trainable=t), MAPS),
    "pca_whitened": Case(lambda t: PCA(4, whiten=True, trainable=t), VECTORS),
    "kmeans": Case(lambda t: KMeans(5, trainable=t), SETS),
    "kmeans_cosine": Case(lambda t: KMeans(3, init=torch.eye(3, 12), measure="cosine", trainable=t), VECTORS),
    "hard": Case(lambda t: HardAssignment(KMeans(5, trainable=t)), MAPS),
    "soft": Case(lambda t: SoftAssignment(KMeans(6, trainable=t), 3), MAPS),
    "soft_all": Case(lambda t: SoftAssignment(KMeans(6, measure="cosine", trainable=t), None), SETS),
    "pyramid": Case(lambda _: SpatialPyramid((1, 2, (3, 1))), MAPS),
    "pyramid_max": Case(lambda _: SpatialPyramid((1, 8), "max"), MAPS),
    "bag": Case(lambda t: BagOfWords(SoftAssignment(KMeans(6, trainable=t), 2), SpatialPyramid((2,), "max")), MAPS),
    "bag_all": Case(lambda t: BagOfWords(SoftAssignment(KMeans(6, trainable=t), None, sharpness=2.0)), SETS),
    "kernel_map": Case(lambda _: KernelMap(), VECTORS),
    "hellinger": Case(lambda _: KernelMap("hellinger"), MAPS),
    "svm": Case(lambda t: SVM(class_weight={1: 2.0}, trainable=t), VECTORS),
    "svm_chi2": Case(lambda t: SVM("chi2", trainable=t), VECTORS),
    "svm_rbf": Case(lambda t: SVM("rbf", trainable=t), VECTORS),
    "neighbors": Case(lambda t: NearestNeighbors(3, trainable=t), VECTORS),
    "neighbors_l1": Case(lambda t: NearestNeighbors(measure="l1", trainable=t), VECTORS),
    "neighbors_hellinger": Case(lambda t: NearestNeighbors(measure="hellinger", trainable=t), VECTORS),
    **subspace.CASES,
    **encoding.CASES,
    **applications.CASES,
}
if importlib.util.find_spec("kornia"):
    CASES["edges"] = Case(lambda _: EdgeMap(low=0.2, high=0.5), COLOR)

ON_EDGE_MAPS = ("distance", "distance_soft", "chamfer", "chamfer_oriented", "lines", "circles")

EXEMPTIONS = {
    ("hard", "gradient"): "a hard assignment is constant wherever it is continuous",
    ("hog_maskfeat", "integers"): "sums of scaled integers round, so a direction on a bin's edge can change sides",
    ("histogram_hard", "gradient"): "a hard vote is constant wherever it is continuous",
    **{(name, "gradient"): "a mask is constant wherever it is continuous" for name in ("edges", "distance")},
    **{("edges", check): "hysteresis goes on until nothing changes" for check in ("tracing", "vmap")},
    **{(name, "integers"): "an edge map of integers is a mask" for name in ON_EDGE_MAPS},
    **subspace.EXEMPTIONS,
    **encoding.EXEMPTIONS,
}
