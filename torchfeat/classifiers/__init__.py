"""From vectors to class scores."""

from torchfeat.classifiers.faces import FaceRecognizer

__all__ = ["FaceRecognizer"]
