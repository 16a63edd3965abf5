"""Running a fitted recogniser over any number of images, in memory that does not grow with them."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_int
from torchfeat.core.classifier import Classifier
from torchfeat.core.fusion import expecting, fusion, job
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.ranks import Ranks
from torchfeat.core.saving import load
from torchfeat.core.stage import Stage
from torchfeat.data import ImageBatches
from torchfeat.data.dataset import Image
from torchfeat.data.folders import summarize
from torchfeat.data.images import COLORS, UnreadableImageError
from torchfeat.experiments import launch
from torchfeat.experiments.configs import choose_device
from torchfeat.experiments.console import progress
from torchfeat.experiments.outputs import MODEL
from torchfeat.subspace.anomaly import SubspaceAnomaly
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.parametric import ParametricEigenspace

T = TypeVar("T")
log = logging.getLogger("torchfeat")

_VECTORS_AT_ONCE = 256


class Answer(NamedTuple):
    """What a model says of one image. One that only regresses a pose has no label."""

    label: int | None = None
    score: float = math.nan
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


@dataclass
class Reader:
    """How a run reads its images, and the files that failed only when they were decoded."""

    color: str
    device: torch.device
    batch_size: int
    skip_unreadable: bool
    ranks: Ranks = field(default_factory=launch.ranks)
    """The processes that share the images."""
    failures: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, config: DictConfig, color: str | None = None) -> "Reader":
        """Check and take the settings of a config. `color` is that of a saved model."""
        return cls(
            check_choice("data.color", color or config.data.color, COLORS),
            choose_device(config.device),
            check_int("data.batch_size", config.data.batch_size),
            check_bool("data.skip_unreadable", config.data.skip_unreadable),
        )

    def batches(
        self,
        images: Sequence[Image],
        labels: np.ndarray | None,
        on_progress: Callable[[int], object] | None,
        *,
        go_on: bool,
    ) -> ImageBatches:
        """Return this rank's batches of the images. With `go_on`, one that fails is noted for `report` and left out."""
        on_error = (lambda error: self.failures.setdefault(str(error))) if go_on or self.skip_unreadable else None
        options: dict[str, Any] = {"color": self.color, "device": self.device, "batch_size": self.batch_size}
        return ImageBatches(
            images,
            labels,
            **options,
            on_error=on_error,
            on_progress=on_progress,
            shard=(self.ranks.rank, self.ranks.size),
        )

    def merged(self, results: dict[int, T]) -> dict[int, T]:
        """Return the results of all ranks in the order of their images, and learn of the others' failures."""
        parts = self.ranks.gather((results, list(self.failures)))
        self.failures = {failure: None for _, failures in parts for failure in failures}
        return dict(sorted(item for part, _ in parts for item in part.items()))

    def report(self) -> None:
        """Name the images that were left out, as an error unless the user asked to skip them."""
        if self.failures and not self.skip_unreadable:
            raise UnreadableImageError(f"{summarize(list(self.failures))} (the results of all others are written)")
        for failure in self.failures:
            log.warning("skipped: %s", failure)

    def try_extremes(self, model: Pipeline, images: Sequence[Image]) -> None:
        """Run the stages that are ready on the lowest and the narrowest image, so that a misfit is named early."""
        ready = itertools.takewhile(lambda stage: not isinstance(stage, Stage) or stage.is_fitted, model)
        front = Pipeline(*ready)
        for side in (0, 1):
            image = min(images, key=lambda image, side=side: image.size[side])  # type: ignore[misc]
            try:
                with fusion("off"), torch.no_grad():
                    front(torch.zeros(1, 1 if self.color == "gray" else 3, *image.size, device=self.device))
            except ValueError as error:
                raise ValueError(f"{image.name}: {error}") from error


def load_model(config: DictConfig, kind: type[Stage]) -> Any:
    """Load the fitted model that a config names, by its file or its run's folder."""
    if config.model is None or config.data.root is None:
        raise ValueError(
            f"task={config.task} needs model=, a saved model, and data.root=, an image or a folder of them"
        )
    path = Path(str(config.model)).expanduser()
    model = load(path / MODEL if path.is_dir() else path).eval()
    if not isinstance(model, kind):
        raise TypeError(
            f"task={config.task} needs a {kind.__name__}, but the model is a {type(model).__name__}; "
            "task=predict runs recognisers, and task=detect detectors"
        )
    model.check_fitted(deep=True)
    return model


def recognize(model: Pipeline, images: Sequence[Image], reader: Reader, description: str) -> dict[int, Answer]:
    """Return the answer for each image that can be read, by its position and in order."""
    last = check_recognizer(model)
    results: dict[int, Answer] = {}
    with progress(description, len(images)) as show, torch.no_grad(), job():
        for vectors, positions in _vectors(model[:-1], reader.batches(images, None, show, go_on=True)):
            with expecting(len(images) / len(vectors)):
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
    return map(Answer, labels.tolist(), own.tolist(), (scores[:, -1] - scores[:, 0]).tolist(), poses.tolist())


def _vectors(features: Pipeline, batches: ImageBatches) -> Iterator[tuple[Tensor, list[int]]]:
    """Describe batches, and join those of rare sizes, which are too small for a classifier to be fast on."""
    vectors: list[Tensor] = []
    positions: list[int] = []
    for pixels, indices in batches:
        try:
            with expecting(len(batches.dataset) / len(pixels)):
                described = features(pixels)
        except ValueError as error:
            raise ValueError(f"{batches.dataset[int(indices[0])].name}: {error}") from error
        if vectors and (len(positions) >= _VECTORS_AT_ONCE or described.shape[1:] != vectors[0].shape[1:]):
            yield torch.cat(vectors), positions
            vectors, positions = [], []
        vectors.append(described)
        positions += indices.tolist()
    if vectors:
        yield torch.cat(vectors), positions
