"""The stages that the contract is checked on, and the table of exemptions."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from torchfeat import (
    HOG,
    PCA,
    SVM,
    BagOfWords,
    Concat,
    DenseSIFT,
    Flatten,
    HardAssignment,
    HOGCells,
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

IMAGES, COLOR, MAPS, SETS, VECTORS = (1, 22, 26), (3, 22, 26), (12, 5, 6), (12, 9), (12,)


class Case(NamedTuple):
    """How to build a stage, and the shape of one sample. `build` gets the value for any `trainable` argument."""

    build: Callable
    shape: tuple[int, ...]
    classes: int = 3

    def inputs(self, count=5, device="cpu", dtype=torch.float32, seed=1):
        return torch.rand(count, *self.shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)

    def training(self, device="cpu", dtype=torch.float32):
        return self.inputs(30, device, dtype, seed=2), torch.arange(30) % self.classes

    def fitted(self, device="cpu", dtype=torch.float32, trainable=False):
        return self.build(trainable).to(device, dtype).fit(*self.training(device, dtype))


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
}

EXEMPTIONS = {
    ("hard", "gradient"): "a hard assignment is constant wherever it is continuous",
    ("hog_maskfeat", "integers"): "sums of scaled integers round, so a direction on a bin's edge can change sides",
}
