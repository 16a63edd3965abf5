"""The sections on a detector's mistakes."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from torchfeat.data.dataset import Image, ImageInMemory
from torchfeat.detection.evaluation import Rule, coverage
from torchfeat.detection.examples import Annotation
from torchfeat.experiments.outputs import spread
from torchfeat.experiments.report.answers import thumbnails
from torchfeat.experiments.report.page import Section

_MOST = 16


def mistakes(tested: Sequence[tuple[Image, Mapping[str, Tensor], Annotation, Rule]]) -> Iterator[Section]:
    """Show the strongest detections that fit no object, and some objects that no detection fits."""
    alarms: list[tuple[float, Image, list[float]]] = []
    missed: list[tuple[Image, list[float]]] = []
    for image, found, (true, ignored), rule in tested:
        fits = rule(found["boxes"], true) >= 0
        is_false = ~fits.any(1) & ~(coverage(found["boxes"], ignored) >= 0.5).any(1)
        scores, boxes = (found[name][is_false].tolist() for name in ("scores", "boxes"))
        alarms += [(score, image, box) for score, box in zip(scores, boxes, strict=True)]
        missed += [(image, box) for box in true[~fits.any(0)].tolist()]
    strongest = sorted(alarms, key=lambda alarm: -alarm[0])[:_MOST]
    shown = [(_cut(image, box), f"Score {score:.2f}") for score, image, box in strongest]
    yield from thumbnails("False alarms", f"The strongest of {len(alarms):,} detections that fit no object.", shown)
    shown = [(_cut(*missed[index]), "Missed") for index in spread(len(missed), _MOST)]
    yield from thumbnails("Missed objects", f"Of {len(missed):,} that no detection above the threshold fits.", shown)


def _cut(image: Image, box: Sequence[float]) -> Image:
    left, top, right, bottom = (max(0, int(each)) for each in box)
    return ImageInMemory(image.name, image.read("rgb")[:, top : bottom + 1, left : right + 1].clone())
