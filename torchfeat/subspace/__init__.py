"""Linear models of the data."""

from torchfeat.descriptors.backbone import Backbone
from torchfeat.subspace.alignment import align
from torchfeat.subspace.anomaly import SubspaceAnomaly
from torchfeat.subspace.batch import BatchPCA
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.ica import ICA
from torchfeat.subspace.lda import LDA
from torchfeat.subspace.nmf import NMF
from torchfeat.subspace.parametric import ParametricEigenspace
from torchfeat.subspace.scorer import EigenspaceScorer

__all__ = [
    "CCA",
    "ICA",
    "LDA",
    "NMF",
    "Backbone",
    "BatchPCA",
    "EigenspaceScorer",
    "ParametricEigenspace",
    "SubspaceAnomaly",
    "align",
]
