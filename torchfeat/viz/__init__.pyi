from .comparisons import comparison
from .detections import boxes, precision_recall
from .filters import bank, responses
from .glyphs import hog, template
from .histograms import histogram, neighbors
from .keypoints import matches
from .outputs import features, points, side_by_side
from .segmentation import completions, regions, segments
from .shapes import circles, lines, placements
from .subspace import anomaly, eigenimages, manifolds, reconstructions, spectrum

__all__ = [
    "anomaly",
    "bank",
    "boxes",
    "circles",
    "comparison",
    "completions",
    "eigenimages",
    "features",
    "histogram",
    "hog",
    "lines",
    "manifolds",
    "matches",
    "neighbors",
    "placements",
    "points",
    "precision_recall",
    "reconstructions",
    "regions",
    "responses",
    "segments",
    "side_by_side",
    "spectrum",
    "template",
]
