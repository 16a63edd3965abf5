"""What all classifiers share."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.stage import Stage
from torchfeat.core.statistics import class_labels, collect
from torchfeat.core.streams import Stream


class Classifier(Stage):
    """Vectors `(B, D)` to scores `(B, C)` in float32 or better, with a column for each label in `classes`."""

    classes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_fitted("classes", dtype=torch.int64)

    @property
    def rejections(self) -> dict[int, str]:
        """The labels that `predict` may give in place of a class, and what each means."""
        return {}

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Return the labels `(B,)`, as `fit` was given them."""
        return self.classify(x)[0]

    @torch.no_grad()
    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labels `(B,)`, and the scores `(B, C)`."""
        scores = self(x)
        return self.classes[scores.argmax(1)], scores

    def check_size(self, samples: int) -> None:
        """Raise an error if this many training samples are beyond the classifier's limit."""

    def _vectors(self, x: Tensor, known: Tensor) -> Tensor:
        self.check_fitted()
        check_vectors(self, x, known.shape[1])
        return to_float(x, self.working_type(x))

    def _collect(self, stream: Stream) -> tuple[Tensor, Tensor]:
        """Set `classes`, and return all vectors with the column of each one's class."""
        vectors, labels = collect(stream, self, class_labels)
        return vectors, self._set_classes(labels)

    def _set_classes(self, labels: Tensor) -> Tensor:
        """Set `classes`, and return the column of each label."""
        classes, columns = labels.unique(return_inverse=True)
        if taken := self.rejections.keys() & classes.tolist():
            raise ValueError(f"the label {min(taken)} stands for a rejected query, but a class has it too; renumber it")
        self.set_fitted(classes=classes)
        return columns
