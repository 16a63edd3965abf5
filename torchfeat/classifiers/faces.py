"""Eigenfaces (Turk and Pentland 1991) and Fisherfaces (Belhumeur, Hespanha and Kriegman 1997), with rejection."""

import torch
from torch import Tensor

from torchfeat.classifiers.neighbors import NearestNeighbors
from torchfeat.core.calibration import FOLDS, check_reject, cross_fitted, limit_of
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.stage import Stage, fit_part, fitted_clone, part_or
from torchfeat.core.streams import Stream
from torchfeat.subspace.lda import LDA
from torchfeat.subspace.scorer import EigenspaceScorer


class FaceRecognizer(Classifier):
    """Name the person in a flattened image `(B, D)`, or answer `NOT_A_FACE` (-2) or `UNKNOWN_PERSON` (-1).

    An image is no face if it is far from the eigenspace of all faces, and shows an unknown person if it is far from
    every training image once projected. Both thresholds come from images that were held out of fits like the final
    one: whole people for the first, and views of each person for the second.

    Args:
        subspace: Such as `PCA(50)` for eigenfaces. The default, `LDA()`, gives Fisherfaces.
        classifier: The default is `NearestNeighbors(measure="cosine")`. Its scores are those of `forward`.
        scorer: The test for a face, with a `reject` of its own. The default is `EigenspaceScorer(reject=0.01)`.
        reject: The share of the known people's new images that may be taken for unknown.

    Example:
        >>> people = torch.arange(80) % 8
        >>> faces = torch.rand(200) + torch.randn(8, 3)[people] @ torch.rand(3, 200) / 9 + torch.rand(80, 200) / 50
        >>> recognizer = FaceRecognizer(PCA(3)).fit(faces, people)
        >>> recognizer.predict(torch.stack([faces[5], torch.rand(200)]))
        tensor([ 5, -2])
    """

    UNKNOWN_PERSON, NOT_A_FACE = -1, -2

    threshold: Tensor

    def __init__(
        self,
        subspace: Stage | None = None,
        classifier: NearestNeighbors | None = None,
        scorer: EigenspaceScorer | None = None,
        *,
        reject: float = 0.05,
    ) -> None:
        super().__init__()
        self.subspace = part_or(LDA, "subspace", subspace, Stage)
        self.classifier = part_or(
            lambda: NearestNeighbors(measure="cosine"), "classifier", classifier, NearestNeighbors
        )
        self.scorer = part_or(lambda: EigenspaceScorer(reject=0.01), "scorer", scorer, EigenspaceScorer)
        if self.classifier.rejections:
            raise ValueError("a FaceRecognizer sets its own threshold; give its classifier no max_distance or reject")
        self.reject = check_reject(reject)
        self.register_fitted("threshold")

    @property
    def rejections(self) -> dict[int, str]:
        return {self.UNKNOWN_PERSON: "unknown person", self.NOT_A_FACE: "not a face"}

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.subspace(self._vectors(x, self.scorer.subspace.components)))

    @torch.no_grad()
    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self._vectors(x, self.scorer.subspace.components)
        labels, scores = self.classifier.classify(self.subspace(vectors))
        labels = labels.where(-scores.amax(1) <= self.threshold, self.UNKNOWN_PERSON)
        return labels.where(self.scorer.predict(vectors), self.NOT_A_FACE), scores

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        columns, order = columns.sort(stable=True)  # The test for a face holds out runs, which are then people.
        vectors, labels, views = vectors[order], self.classes[columns], columns.bincount()[columns]
        if views.max() < 2:
            raise ValueError(
                "a FaceRecognizer needs two images of some people to set its threshold, but each has one; "
                "use PCA and NearestNeighbors(max_distance=...)"
            )
        identifier = Pipeline(self.subspace, self.classifier)

        def distances(held: Tensor) -> Tensor:
            return -fitted_clone(identifier, vectors[~held], labels[~held])(vectors[held]).amax(1)

        fit_part(identifier, Stream.of(vectors, labels))
        fit_part(self.scorer, Stream.of(vectors))
        folds = (torch.arange(len(labels), device=labels.device) % FOLDS).where(views > 1, -1)
        self.set_fitted(threshold=limit_of(cross_fitted(folds, distances), self.reject))
