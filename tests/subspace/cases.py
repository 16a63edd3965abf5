"""The subspace stages that the contract is checked on."""

import torch

from tests.case import COLOR, IMAGES, MAPS, SETS, VECTORS, Case
from torchfeat import (
    CCA,
    ICA,
    LDA,
    NMF,
    PCA,
    Backbone,
    BatchPCA,
    EigenspaceScorer,
    FaceRecognizer,
    NearestNeighbors,
    Normalize,
    ParametricEigenspace,
    Patches,
    Pipeline,
    SlidingWindowDetector,
    Stage,
    SubspaceAnomaly,
)


class PosedCase(Case):
    """Its labels are an object, an angle and one more parameter."""

    def training(self, device="cpu", dtype=torch.float32):
        x, labels = super().training(device, dtype)
        views = torch.arange(30) // 3
        return x, torch.stack([labels, views // 2 * 72, views % 2], 1).float()


class FirstLevel(Stage):
    def forward(self, maps):
        return maps[0]


def eigenspace_detector(trainable):
    scorer = EigenspaceScorer(PCA(3, trainable=trainable))
    return Pipeline(
        SlidingWindowDetector(Patches(1, 1), scorer, (9, 8), min_scale=2, max_scale=2, padding=0), FirstLevel()
    )


CASES = {
    "eigenspace_detector": Case(eigenspace_detector, IMAGES, classes=2),
    "contrast": Case(lambda _: Normalize("contrast"), VECTORS),
    "batch_pca": Case(lambda _: BatchPCA(2), (12, 3)),
    "batch_pca_wide": Case(lambda _: BatchPCA(2, whiten=True), (3, 12)),
    "lda": Case(lambda t: LDA(trainable=t), MAPS),
    "ica": Case(lambda t: ICA(3, trainable=t), MAPS),
    "nmf": Case(lambda t: NMF(3, max_iter=10, trainable=t), SETS),
    "cca": PosedCase(lambda t: CCA(2, periods=(None, 360, None), trainable=t), VECTORS),
    "parametric": PosedCase(lambda t: ParametricEigenspace(PCA(6, trainable=t), periods=(360, None)), VECTORS),
    "eigenspace_scorer": Case(lambda t: EigenspaceScorer(PCA(3, trainable=t)), VECTORS),
    "faces": Case(lambda t: FaceRecognizer(LDA(trainable=t), NearestNeighbors(trainable=t)), VECTORS),
    "neighbors_rejecting": Case(lambda t: NearestNeighbors(reject=0.1, trainable=t), VECTORS),
    "anomaly": Case(lambda t: SubspaceAnomaly(Patches(4, 3), PCA(5, trainable=t)), IMAGES),
    "backbone": Case(
        lambda t: Backbone("squeezenet1_1", ("features.1", "features.3"), weights=None, trainable=t), COLOR
    ),
}

EXEMPTIONS = {
    ("backbone", "tf32"): "a network's convolutions follow the user's setting",
    ("cca", "low rank"): "it refuses to find more components than the data has directions",
}
