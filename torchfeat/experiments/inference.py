"""What a fitted recogniser answers to images."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime.policy import job
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.stage import is_built_in
from torchfeat.data.dataset import Image
from torchfeat.experiments import timing
from torchfeat.experiments.reading import Reader
from torchfeat.subspace.anomaly import SubspaceAnomaly
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.parametric import ParametricEigenspace

_VECTORS_AT_ONCE = 256


class Answer(NamedTuple):
    """What a model says of one image. One that only regresses a pose has no label."""

    label: int | None = None
    score: float = math.nan
    margin: float = math.nan
    """How far that lies above the best score of another class."""
    leaning: float = math.nan
    """The last class's score minus the first's."""
    pose: Sequence[float] = ()

    def cells(self, names: Mapping[int, str], pose_names: Sequence[str]) -> dict[str, object]:
        """Return its columns in a table of predictions."""
        cells: dict[str, object] = {}
        if self.label is not None:
            cells = {"prediction": names.get(self.label, str(self.label)), "score": round(self.score, 6)}
        parameters = pose_names or [f"pose_{number}" for number in range(len(self.pose))]
        return cells | {
            f"predicted_{name}": round(value, 4) for name, value in zip(parameters, self.pose, strict=False)
        }


def recognize(model: Pipeline, images: Sequence[Image], reader: Reader, description: str) -> dict[int, Answer]:
    """Return the answer for each image that can be read, by its position and in order."""
    last = check_recognizer(model)
    results: dict[int, Answer] = {}

    def rehearse() -> None:
        for pixels, _ in reader.batches(images, None, None, go_on=True).excerpt() if is_built_in(model) else ():
            _answers(last, model[:-1](pixels))

    with torch.no_grad(), job(rehearse):
        for positions, vectors in _joined(reader.apply(model[:-1], images, description)):
            with timing.spent(timing.running(model, last)):
                results.update(zip(positions, _answers(last, vectors), strict=True))
    return reader.merged(results)


def answer_names(last: Classifier | CCA, classes: Sequence[str]) -> dict[int, str]:
    """Return what result files call each label. A rejection is in brackets, which tells it from a class."""
    rejections = last.rejections if isinstance(last, Classifier) else {}
    if taken := rejections.keys() & range(len(classes)):
        raise ValueError(f"the label {min(taken)} of a rejected image is that of a class; make it negative")
    return dict(enumerate(classes)) | {label: f"({meaning})" for label, meaning in rejections.items()}


def check_recognizer(model: object) -> Classifier | CCA:
    """Require a pipeline that ends in a classifier, or in a regression of poses, and return that."""
    last = model[-1] if isinstance(model, Pipeline) and len(model) else model
    if not isinstance(model, Pipeline) or not isinstance(last, Classifier | CCA):
        remedy = "; use task=inspect" if isinstance(last, SubspaceAnomaly) else ""
        raise TypeError(
            f"the model must be a Pipeline that ends in a classifier or a CCA, but ends in {type(last).__name__}"
            + remedy
        )
    return last


def _answers(last: Classifier | CCA, vectors: Tensor) -> Iterator[Answer]:
    if isinstance(last, CCA):
        return (Answer(pose=pose) for pose in last.predict(vectors).tolist())
    if isinstance(last, ParametricEigenspace):
        labels, poses, scores = last.estimate(vectors)
    else:
        (labels, scores), poses = last.classify(vectors), vectors[:, :0]
    chosen = last.classes == labels[:, None]  # A rejected image gets the score of the nearest class.
    own = scores.masked_fill(~chosen & chosen.any(1, keepdim=True), -torch.inf).amax(1)
    margins = own - scores.masked_fill(chosen, -torch.inf).amax(1)
    return map(Answer, *(each.tolist() for each in (labels, own, margins, scores[:, -1] - scores[:, 0], poses)))


def _joined(batches: Iterable[tuple[list[int], Tensor]]) -> Iterator[tuple[list[int], Tensor]]:
    """Join the vectors of batches, since those of rare sizes are too few for a classifier to be fast on."""
    vectors: list[Tensor] = []
    positions: list[int] = []
    for indices, described in batches:
        if vectors and (len(positions) >= _VECTORS_AT_ONCE or described.shape[1:] != vectors[0].shape[1:]):
            yield positions, torch.cat(vectors)
            vectors, positions = [], []
        vectors.append(described)
        positions += indices
    if vectors:
        yield positions, torch.cat(vectors)
