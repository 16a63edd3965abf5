"""Segmentation and scene completion, each a short function over the stages."""

from torchfeat.applications.clustering import PixelFeatures, Segments, segment_kmeans
from torchfeat.applications.completion import Completions, complete_scene
from torchfeat.applications.regions import Regions, segment_binary
from torchfeat.applications.similar import describe_scenes

__all__ = [
    "Completions",
    "PixelFeatures",
    "Regions",
    "Segments",
    "complete_scene",
    "describe_scenes",
    "segment_binary",
    "segment_kmeans",
]
