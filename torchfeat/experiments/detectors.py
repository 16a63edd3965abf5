"""`task=train_detector` and `task=detect`."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from omegaconf import DictConfig
from torch import Tensor

from torchfeat import HOG, SVM, HOGCells, viz
from torchfeat.core.checks import check_float, check_int, check_seed
from torchfeat.core.saving import save
from torchfeat.data import ImageBatches
from torchfeat.data.dataset import Image
from torchfeat.data.scenes import Scene
from torchfeat.detection.evaluation import Curve, precision_recall
from torchfeat.detection.examples import Annotation
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.experiments import timing, trials
from torchfeat.experiments.console import show_table
from torchfeat.experiments.models import build_model, load_model
from torchfeat.experiments.outputs import CONFIG, METRICS, MODEL, PICTURES, Output, pictured
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report import boxes
from torchfeat.experiments.report.learned import show_model
from torchfeat.experiments.trials import Trial

DETECTIONS, CURVES, TEMPLATE = "detections.csv", "precision_recall", "template.png"
_RESULTS = (CONFIG, DETECTIONS, METRICS, TEMPLATE, f"{CURVES}.csv", f"{CURVES}.png", PICTURES)
_COLUMNS = ("path", "x1", "y1", "x2", "y2", "score")

_BELOW_THRESHOLD, _MOST_AN_IMAGE = 1.0, 100
"""A curve needs weaker detections than those that are reported: this much weaker, and this many."""

Detections = dict[str, Tensor]


def train_detector(config: DictConfig, output: Output) -> dict[str, Any]:
    """Train a detector, save it with a picture of its template, and test it. Return the metrics."""
    output.reserve((MODEL, *_RESULTS))
    reader, pictures = _reader(config), _pictures(config)
    check_seed(config.seed)
    data = trials.read_detection_data(config)
    if config.pipeline.get("window", 0) is None:
        limit = config.detection.window_pixels
        most_pixels = math.inf if limit is None else check_int("detection.window_pixels", limit, low=16)
        config.pipeline.window, margin = trials.suitable_window(data.train, most_pixels)
        config.pipeline.margin = config.pipeline.margin or margin
    tested = sum(len(trial.scenes) for trial in data.tests.values())
    output.announce(f"Training on {len(data.train):,} images and testing on {tested:,}, on {reader.device}")
    detector = _fit(config, data.train, reader, "Training")
    output.begin(config)
    save(detector, output.folder / MODEL, reader.notes)
    _show_detector(detector, [image for image, _ in data.train], reader, output)
    metrics = {}
    if data.validation:
        inner, trial = _fit(config, data.validation[0], reader, "Training for validation"), data.validation[1]
        found = _find(inner, [image for image, _ in trial.scenes], reader, "Validating", weak=True)
        metrics["validation_average_precision"] = _curve(inner, trial, found).average_precision
    return _test(detector, data.tests, reader, output, pictures, metrics)


def detect(config: DictConfig, output: Output) -> dict[str, Any]:
    """Run a saved detector on a folder, and score it if `data.boxes` gives the truth."""
    output.reserve(_RESULTS)
    detector = load_model(config, SlidingWindowDetector)
    reader, pictures = _reader(config, detector), _pictures(config)
    if config.detection.threshold is not None:
        detector.threshold = check_float("detection.threshold", config.detection.threshold, low=-1e9)
    detector.to(reader.device)
    if (truth := config.data.test_boxes or config.data.boxes) is not None:
        trial = Trial(trials.annotated(config.data, truth, config.data.root), trials.overlap_rule(config))
        output.begin(config)
        _show_detector(detector, [image for image, _ in trial.scenes], reader, output)
        return _test(detector, {"test": trial}, reader, output, pictures, {})
    images = reader.find(config.data.root)
    found = _find(detector, images, reader, "Detecting", weak=False)
    output.begin(config)
    results = [(Scene(images[index], Annotation.of([])), each) for index, each in found.items()]
    _write_detections(results, output)
    _draw(detector, results, output, pictures)
    _show_detector(detector, images, reader, output)
    count = sum(len(each["scores"]) for each in found.values())
    print(f"Found {count} objects in {len(found)} images")
    reader.check_failures()
    return {"images": len(found), "detections": count}


class _Annotated:
    """The batches of some scenes, with the labels or boxes that `SlidingWindowDetector.fit` takes."""

    def __init__(self, scenes: Sequence[Scene], batches: ImageBatches) -> None:
        self.dataset, self.batches = scenes, batches

    def __iter__(self) -> Iterator[tuple[Tensor, list[Any]]]:
        only_crops = not any(each and len(each.boxes) + len(each.ignored) for _, each in self.dataset)
        for pixels, indices in self.batches:
            annotations = [self.dataset[index].annotation for index in indices.tolist()]
            yield pixels, [int(each is None) for each in annotations] if only_crops else annotations


def _reader(config: DictConfig, detector: SlidingWindowDetector | None = None) -> Reader:
    if config.data.max_side is not None:
        raise ValueError("boxes are in the files' own pixels, so leave out data.max_side; raise pipeline.min_scale")
    return Reader.of(config, detector)


def _show_detector(detector: SlidingWindowDetector, images: Sequence[Image], reader: Reader, output: Output) -> None:
    scorer = detector.scorer
    if isinstance(detector.features, HOG | HOGCells) and isinstance(scorer, SVM) and scorer.kernel == "linear":
        output.draw(TEMPLATE, lambda: viz.template(detector), title="HOG template")
    show_model(output.report, detector, images, reader)


def _fit(config: DictConfig, scenes: Sequence[Scene], reader: Reader, description: str) -> SlidingWindowDetector:
    detector = build_model(config, config.seed, SlidingWindowDetector).to(reader.device).eval()
    images = [image for image, _ in scenes]
    with reader.fitting(detector, images, None, description) as batches, timing.spent("Cutting and mining windows"):
        return detector.fit(_Annotated(scenes, batches), distributed=reader.ranks)


def _find(
    detector: SlidingWindowDetector, images: Sequence[Image], reader: Reader, description: str, *, weak: bool
) -> dict[int, Detections]:
    """Return the detections of each image that can be read, by its position and in order."""
    found: dict[int, Detections] = {}
    scan = partial(detector.detect, threshold=detector.threshold - _BELOW_THRESHOLD * weak)
    for positions, results in reader.apply(timing.spent("Scanning windows")(scan), images, description):
        for index, each in zip(positions, results, strict=True):
            count = max(_MOST_AN_IMAGE, int((each["scores"] >= detector.threshold).sum()))
            found[index] = {name: value[:count].cpu().clone() for name, value in each.items()}
    return reader.merged(found)


def _test(
    detector: SlidingWindowDetector,
    tests: dict[str, Trial],
    reader: Reader,
    output: Output,
    pictures: int,
    metrics: dict[str, Any],
) -> dict[str, Any]:
    curves, results, rules = {}, [], []
    for name, trial in tests.items():
        chosen = copy.copy(detector)
        if trial.one_scale:
            chosen.min_scale = chosen.max_scale = 1.0
        found = _find(chosen, [image for image, _ in trial.scenes], reader, "Testing", weak=True)
        results += [(trial.scenes[index], _strong(each, detector)) for index, each in found.items()]
        rules += [trial.rule] * len(found)
        curves[name], suffix = _curve(detector, trial, found), f"_{name}" if len(tests) > 1 else ""
        metrics |= {
            f"average_precision{suffix}": curves[name].average_precision,
            f"recall{suffix}": curves[name].equal_recall,
        }
    _write_detections(results, output)
    output.write_metrics(metrics)
    points = [
        (name, *point)
        for name, curve in curves.items()
        for point in zip(*(each.tolist() for each in curve), strict=True)
    ]
    output.write_rows(f"{CURVES}.csv", ("test", "score", "precision", "recall"), points)
    output.draw(f"{CURVES}.png", lambda: viz.precision_recall(curves), title="Precision and recall")
    tested = [(it.image, each, _truth(detector, it), rule) for (it, each), rule in zip(results, rules, strict=True)]
    output.report.add(boxes.mistakes, tested)
    _draw(detector, results, output, pictures)
    show_table(
        [
            {"test": name, "average precision": each.average_precision, "recall at equal precision": each.equal_recall}
            for name, each in curves.items()
        ]
    )
    reader.check_failures()
    return metrics


def _strong(found: Detections, detector: SlidingWindowDetector) -> Detections:
    return {name: value[found["scores"] >= detector.threshold] for name, value in found.items()}


def _curve(detector: SlidingWindowDetector, trial: Trial, found: dict[int, Detections]) -> Curve:
    return precision_recall(
        list(found.values()), [_truth(detector, trial.scenes[index]) for index in found], trial.rule
    )


def _truth(detector: SlidingWindowDetector, scene: Scene) -> Annotation:
    """Return a scene's annotation. A crop's object fills it but for the margin."""
    if scene.annotation is not None:
        return scene.annotation
    height, width = scene.image.size
    top, left = (size * side.margin / side.window for size, side in zip((height, width), detector.sides, strict=True))
    return Annotation.of([[left, top, width - left, height - top]])


def _write_detections(results: Sequence[tuple[Scene, Detections]], output: Output) -> None:
    rows = (
        (scene.image.name, *(round(corner, 2) for corner in box), round(score, 6))
        for scene, found in results
        for box, score in zip(found["boxes"].tolist(), found["scores"].tolist(), strict=True)
    )
    output.write_rows(DETECTIONS, _COLUMNS, rows)


def _draw(
    detector: SlidingWindowDetector, results: Sequence[tuple[Scene, Detections]], output: Output, count: int
) -> None:
    """Draw up to `count` images, evenly spread."""

    def picture(scene: Scene, found: Detections) -> Any:
        return viz.boxes(scene.image.read("rgb"), found, _truth(detector, scene).boxes)

    for index, name in pictured([scene.image.name for scene, _ in results], count).items():
        output.draw(name, partial(picture, *results[index]), results[index][0].image.name, "Detections")


def _pictures(config: DictConfig) -> int:
    return check_int("detection.pictures", config.detection.pictures, low=0)
