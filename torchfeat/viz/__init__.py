"""Pictures of features, models and results. Each function returns a matplotlib `Figure`, and none opens a window."""

from torchfeat.viz.detections import boxes, precision_recall
from torchfeat.viz.filters import bank, responses
from torchfeat.viz.glyphs import hog, template
from torchfeat.viz.histograms import histogram, neighbors
from torchfeat.viz.keypoints import matches
from torchfeat.viz.subspace import anomaly, eigenimages, manifolds, reconstructions, spectrum

__all__ = [
    "anomaly",
    "bank",
    "boxes",
    "eigenimages",
    "histogram",
    "hog",
    "manifolds",
    "matches",
    "neighbors",
    "precision_recall",
    "reconstructions",
    "responses",
    "spectrum",
    "template",
]
