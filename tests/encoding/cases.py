"""The encodings, large dictionaries and keypoints that the contract is checked on."""

from tests.case import IMAGES, MAPS, SETS, VECTORS, Case
from torchfeat import (
    LLC,
    VLAD,
    BagOfWords,
    Concat,
    FisherVector,
    GaussianMixture,
    HashedCodebook,
    KeypointPatches,
    KeypointSIFT,
    KMeans,
    Pipeline,
    SpatialPyramid,
    TfIdf,
    VocabularyTree,
)


def netvlad(trainable):
    return BagOfWords(VLAD(KMeans(4, trainable=trainable), True, trainable=trainable), normalize="words")


def fisher(trainable):
    return BagOfWords(FisherVector(GaussianMixture(3, trainable=trainable)), SpatialPyramid((1, 2)))


def approximate(trainable):
    tree, hashed = VocabularyTree(3, 2, 2, trainable=trainable), HashedCodebook(KMeans(9, trainable=trainable), 2, 4)
    return Concat(BagOfWords(LLC(tree, 3), SpatialPyramid((2,), "max")), BagOfWords(VLAD(hashed)))


def keypoints(_):
    sift = Pipeline(KeypointSIFT(3, octaves=1), SpatialPyramid((1,)))
    patches = Pipeline(KeypointPatches(3, "corners", size=3, upright=True, octaves=1), SpatialPyramid((1,)))
    return Concat(sift, patches)


CASES = {
    "mixture": Case(lambda t: GaussianMixture(3, trainable=t), SETS),
    "netvlad": Case(netvlad, SETS),
    "fisher": Case(fisher, MAPS),
    "approximate": Case(approximate, MAPS),
    "tfidf": Case(lambda t: TfIdf(trainable=t), VECTORS),
    "keypoints": Case(keypoints, IMAGES),
}

EXEMPTIONS = {
    ("approximate", "far"): "the median word lies on a hyperplane, so rounding decides its bucket",
    ("soft_all", "far"): "far from the origin, float32 cannot tell the directions apart",
}
