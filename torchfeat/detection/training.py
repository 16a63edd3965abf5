"""Training a sliding-window detector: windows on objects against background, and then against its own mistakes."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchfeat.core.ranks import Ranks
from torchfeat.core.shards import shared
from torchfeat.core.stage import Stage, fit_part, learns
from torchfeat.core.streams import Batch, Stream
from torchfeat.detection.evaluation import coverage
from torchfeat.detection.examples import Annotation, Examples, are_images, read_examples
from torchfeat.detection.resampling import Octaves
from torchfeat.detection.windows import boxes_of
from torchfeat.subspace.scorer import EigenspaceScorer

if TYPE_CHECKING:
    from torchfeat.detection.sliding_window import SlidingWindowDetector

_BACKGROUND_OVERLAP = 0.3
"""A window is background if its intersection over union with every object is less."""

_RANDOM_AN_IMAGE, _HARD_AN_IMAGE = 20, 50

_MARGIN = -1.0
"""Background that scores more lies inside an SVM's margin, and so has something to teach."""


Scored = list[tuple[Tensor, Tensor]]
"""Batches of vectors, each with their scores."""


class Trainer:
    """One fit of a detector.

    Windows are cut out with a stride of context around them, so that their features are those that the search sees.
    """

    def __init__(self, detector: "SlidingWindowDetector", data: Any, labels: Any, ranks: Ranks) -> None:
        self.needs_background = not isinstance(detector.scorer, EigenspaceScorer)
        if labels is None and not self.needs_background and are_images(data):
            labels = [1] * len(data)
        self.detector, self.data, self.labels, self.ranks = detector, data, labels, ranks
        self.device = None if detector._anchor.is_cpu else detector._anchor.device

    def run(self) -> None:
        """Fit the features if they learn, and the scorer once, and again after each round of mining."""
        features, scorer = self.detector.features, self.detector.scorer
        if isinstance(features, Stage) and features.learns:
            windows = Stream(lambda: (Batch(each, None) for each, _ in self._first_windows()))
            features._fit(shared(windows, self.ranks))
        if not learns(scorer):
            return
        if not self.needs_background:
            self._fit_on_objects()
            return
        of_objects, given, drawn = zip(*self.ranks.together(self._first_vectors), strict=True)
        objects, background = _joined(of_objects), _joined(given) + self._best_of(drawn)
        if not objects or not background:
            lacking = "background; add crops labelled 0, or images with room beside the boxes" if objects else "objects"
            raise ValueError(f"the training data is empty of {lacking}")
        self._fit_scorer(objects, background)
        for _ in range(self.detector.mining_rounds):
            if not (mistakes := self._best_of(self.ranks.together(self._mine))):
                break
            background += mistakes
            self._fit_scorer(objects, background)

    def _first_vectors(self) -> tuple[list[Tensor], list[Tensor], Scored]:
        """Return the vectors of objects, of the background that is given, and of that drawn at random."""
        objects: list[Tensor] = []
        given: list[Tensor] = []
        drawn = _Best(self.detector.max_negatives)
        generator = torch.Generator().manual_seed(self.detector.seed + self.ranks.rank)
        for windows, kind in self._first_windows():
            vectors = self._describe(windows, mirror=self.detector.mirror and kind != "drawn")
            if kind == "drawn":
                drawn.add(vectors, torch.rand(len(vectors), generator=generator))
            else:
                (objects if kind == "object" else given).append(vectors)
        return objects, given, drawn.result()

    def _best_of(self, parts: Iterable[Scored]) -> list[Tensor]:
        best = _Best(self.detector.max_negatives)
        for vectors, scores in _joined(parts):
            best.add(vectors, scores)
        return [vectors for vectors, _ in best.result()]

    def _fit_on_objects(self) -> None:
        sides = 2 if self.detector.mirror else 1
        # Each window is followed by its mirror image, so that the two are held out together.
        of_ranks = self.ranks.together(
            lambda: [
                self._describe(windows, mirror=sides == 2).unflatten(0, (sides, -1)).transpose(0, 1).flatten(0, 1)
                for windows, kind in self._first_windows()
                if kind == "object"
            ]
        )
        if not (objects := _joined(of_ranks)):
            raise ValueError("the training data is empty of objects")
        fit_part(self.detector.scorer, Stream.of(objects))

    def _first_windows(self) -> Iterator[tuple[Tensor, str]]:
        """Yield windows on each `"object"`, and background that is `"given"` as crops or `"drawn"` at random."""
        detector, generator = self.detector, torch.Generator().manual_seed(self.detector.seed)
        for images, annotations in self._examples():
            octaves, (height, width) = Octaves(images), images.shape[2:]
            is_background = annotations and not any(len(each.boxes) + len(each.ignored) for each in annotations)
            pyramid = detector.levels(height, width)
            if annotations is None or (is_background and ((height, width) == detector.window or not pyramid)):
                scale = height / detector.window[0], width / detector.window[1]
                yield self._cut(octaves, (height / 2, width / 2), scale), "given" if annotations else "object"
                continue
            count = sum(
                math.prod(map(lambda side, size: side.windows(size), detector.sides, each.size)) for each in pyramid
            )
            for index, annotation in enumerate(annotations):
                if len(annotation.boxes):
                    yield self._cut_boxes(octaves, index, annotation.boxes), "object"
                numbers = torch.randint(max(count, 1), (4 * _RANDOM_AN_IMAGE,), generator=generator)
                boxes = boxes_of(numbers, pyramid, detector.sides) if pyramid else torch.empty(0, 4)
                if len(boxes := boxes[_is_background(boxes, annotation)][: min(count, _RANDOM_AN_IMAGE)]):
                    yield self._cut_boxes(octaves, index, boxes), "drawn"

    def _mine(self) -> Scored:
        """Return the vectors of the background windows that score highest."""
        hardest = _Best(self.detector.max_negatives)
        for images, annotations in self._examples():
            if annotations is None:
                continue
            octaves, found = Octaves(images), self.detector.search(images, _MARGIN)
            for index, ((boxes, scores), annotation) in enumerate(zip(found, annotations, strict=True)):
                boxes, scores = boxes.cpu(), scores.cpu()
                wrong = (_is_background(boxes, annotation) & (scores > hardest.bar)).nonzero()[:_HARD_AN_IMAGE, 0]
                if len(wrong):
                    hardest.add(self._describe(self._cut_boxes(octaves, index, boxes[wrong])), scores[wrong])
        return hardest.result()

    def _examples(self) -> Iterator[Examples]:
        return read_examples(self.data, self.labels, self.device)

    def _cut_boxes(self, octaves: Octaves, index: int, boxes: Tensor) -> Tensor:
        """Cut out a window on each box of one image. It keeps its own proportions, and takes the box's area."""
        area = math.prod(side.window - 2 * side.margin for side in self.detector.sides)
        windows = []
        for left, top, right, bottom in boxes.tolist():
            middle, scale = ((top + bottom) / 2, (left + right) / 2), math.sqrt((right - left) * (bottom - top) / area)
            windows.append(self._cut(octaves, middle, (scale, scale), slice(index, index + 1)))
        return torch.cat(windows)

    def _cut(
        self, octaves: Octaves, middle: tuple[float, float], scale: tuple[float, float], which: slice = slice(None)
    ) -> Tensor:
        height, width = (side.window + 2 * side.stride for side in self.detector.sides)
        origin = middle[0] - scale[0] * height / 2, middle[1] - scale[1] * width / 2
        return octaves.view((height, width), origin, scale, which)

    def _describe(self, windows: Tensor, mirror: bool = False) -> Tensor:
        detector, (down, across) = self.detector, self.detector.sides
        maps = detector.features(torch.cat([windows, windows.flip(3)]) if mirror else windows)
        if maps.ndim != 4 or not 0 <= maps.shape[2] - down.span - 2 <= detector.dilation:
            raise ValueError(
                f"the features turn {tuple(windows.shape)} into {tuple(maps.shape)}, which is not the map that their "
                "stride and offset promise; use stages that tell those"
            )
        return detector.vectors(
            maps[:, :, 1 : 1 + down.span : detector.dilation, 1 : 1 + across.span : detector.dilation]
        )

    def _fit_scorer(self, objects: list[Tensor], background: list[Tensor]) -> None:
        parts = [
            (each, torch.full((len(each),), label)) for label, kind in enumerate((background, objects)) for each in kind
        ]
        fit_part(self.detector.scorer, Stream.of(parts))


class _Best:
    """The vectors with the highest scores so far, in bounded memory."""

    def __init__(self, size: int) -> None:
        self.size, self.held, self.bar = size, 0, -math.inf
        self.vectors: list[Tensor] = []
        self.scores: list[Tensor] = []

    def add(self, vectors: Tensor, scores: Tensor) -> None:
        self.vectors.append(vectors)
        self.scores.append(scores)
        self.held += len(scores)
        if self.held > 1.5 * self.size:
            self.result()

    def result(self) -> Scored:
        if self.held > self.size:
            scores, best = torch.cat(self.scores).topk(self.size)
            self.vectors, self.scores = [torch.cat(self.vectors)[best]], [scores]
            self.held, self.bar = self.size, scores[-1].item()
        return list(zip(self.vectors, self.scores, strict=True))


def _joined(lists: Iterable[list[Any]]) -> list[Any]:
    return [item for each in lists for item in each]


def _is_background(boxes: Tensor, annotation: Annotation) -> Tensor:
    from torchvision.ops import box_iou

    apart = (box_iou(boxes, annotation.boxes) < _BACKGROUND_OVERLAP).all(1)
    return apart & (coverage(boxes, annotation.ignored) < _BACKGROUND_OVERLAP).all(1)
