"""From local descriptors to codes, and from codes to one vector an image."""

from torchfeat.codebooks.hashing import HashedCodebook
from torchfeat.codebooks.mixture import GaussianMixture
from torchfeat.codebooks.tree import VocabularyTree
from torchfeat.core.keypoints import Keypoints
from torchfeat.descriptors.keypoints import KeypointPatches, KeypointSIFT
from torchfeat.encoding.llc import LLC
from torchfeat.encoding.residuals import VLAD, FisherVector
from torchfeat.encoding.tfidf import TfIdf

__all__ = [
    "LLC",
    "VLAD",
    "FisherVector",
    "GaussianMixture",
    "HashedCodebook",
    "KeypointPatches",
    "KeypointSIFT",
    "Keypoints",
    "TfIdf",
    "VocabularyTree",
]
