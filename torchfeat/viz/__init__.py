"""Pictures of features, models and results. Each function returns a matplotlib `Figure`, and none opens a window."""

from torchfeat.viz.detections import boxes, precision_recall
from torchfeat.viz.glyphs import hog, template

__all__ = ["boxes", "hog", "precision_recall", "template"]
