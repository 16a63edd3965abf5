"""`task=inspect`: learn what good images look like, or load a model that has, and find the defects in others."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from torch import Tensor

from torchfeat import viz
from torchfeat.core.checks import check_int, check_seed
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.saving import save
from torchfeat.data.dataset import Image
from torchfeat.data.defects import GOOD, Specimen
from torchfeat.experiments import timing
from torchfeat.experiments.console import show_table
from torchfeat.experiments.datasets import read_inspection_data
from torchfeat.experiments.metrics import area_under_roc
from torchfeat.experiments.models import build_model, load_model
from torchfeat.experiments.outputs import CONFIG, METRICS, MODEL, PICTURES, PREDICTIONS, Output, pictured
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report import answers
from torchfeat.experiments.report.learned import show_model
from torchfeat.experiments.report.page import Section
from torchfeat.subspace.anomaly import SubspaceAnomaly

log = logging.getLogger("torchfeat")

_LONGEST_SIDE = 256


def inspect(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write a score and a decision for each image, and draw some of the maps. Return the metrics."""
    pictures = check_int("inspection.pictures", config.inspection.pictures, low=0)
    if config.model is not None:
        output.reserve((CONFIG, PREDICTIONS, PICTURES))
        model = load_model(config, Pipeline)
        reader = Reader.of(config, model)
        _check_inspector(model.to(reader.device))
        images = reader.find(config.data.root)
        output.begin(config)
        return _test(model, [Specimen(image, "") for image in images], reader, output, pictures)

    output.reserve((CONFIG, MODEL, METRICS, PREDICTIONS, PICTURES))
    reader, (good, tests) = Reader.of(config), read_inspection_data(config)
    if config.get("size", 0) is None:
        config.size = _suitable_size(good)
    model = build_model(config, check_seed(config.seed), Pipeline).to(reader.device).eval()
    _check_inspector(model)
    output.announce(f"Training on {len(good):,} good images and testing on {len(tests):,}, on {reader.device}")
    with reader.fitting(model, good, None, "Training") as batches:
        model.fit(batches, distributed=reader.ranks)
    output.begin(config)
    save(model, output.folder / MODEL, reader.notes)
    return _test(model, tests, reader, output, pictures)


def _check_inspector(model: Pipeline) -> SubspaceAnomaly:
    last = model[-1] if len(model) else model
    if not isinstance(last, SubspaceAnomaly):
        raise TypeError(
            f"task=inspect needs a pipeline that ends in a SubspaceAnomaly, such as pipeline=inspect, but this one "
            f"ends in {type(last).__name__}"
        )
    return last


def _suitable_size(images: Sequence[Image]) -> list[int]:
    """Return the typical size, shrunk if it is large."""
    sides = [median(side) for side in zip(*(image.size for image in images), strict=True)]
    return [max(1, round(side * min(1, _LONGEST_SIDE / max(sides)))) for side in sides]


def _inspected(model: Pipeline, images: Sequence[Image], reader: Reader) -> Iterator[tuple[int, Tensor, float, bool]]:
    """Yield the position, the map `(1, H, W)`, the score and the decision of each image that can be read."""
    front, last = model[:-1], _check_inspector(model)
    judge = timing.spent(timing.running(model, last))(last.inspect)
    for positions, (maps, scores, defective) in reader.apply(lambda x: judge(front(x)), images, "Inspecting"):
        yield from zip(positions, maps.cpu(), scores.tolist(), defective.tolist(), strict=True)


def _test(model: Pipeline, tests: Sequence[Specimen], reader: Reader, output: Output, pictures: int) -> dict[str, Any]:
    """Inspect images, and score the results if their kinds are known."""
    images, threshold = [each.image for each in tests], _check_inspector(model).threshold.item()
    files, is_known = pictured([image.name for image in images], pictures), all(each.kind for each in tests)
    unmasked = [each.image.name for each in tests if each.kind != GOOD and each.mask is None]
    if unmasked and any(each.mask for each in tests):
        log.warning(
            "%d defective images have no mask, such as %r, so pixels are not scored", len(unmasked), unmasked[0]
        )
    found: dict[int, dict[str, Any]] = {}
    pixels: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    drawn: dict[int, tuple[Tensor, Tensor]] = {}
    for index, heat, score, defective in _inspected(model, images, reader):
        image, kind, _ = tests[index]
        found[index] = {"path": image.name, **({"label": kind} if is_known else {})}
        found[index] |= {"prediction": "defective" if defective else GOOD, "score": score}
        mask = _mask(tests[index], heat)
        if not unmasked:
            pixels[0].append(heat[mask].numpy())
            pixels[1].append(heat[~mask].numpy())
        if index in files:
            drawn[index] = heat.clone(), mask
    found, drawn = reader.merged(found), reader.merged(drawn)
    rows = list(found.values())
    inside, outside = (
        [each for part in parts for each in part] for parts in zip(*reader.ranks.gather(pixels), strict=True)
    )
    output.write_table(PREDICTIONS, [row | {"score": round(row["score"], 6)} for row in rows])
    metrics = {"images": len(rows), "defective": sum(row["prediction"] != GOOD for row in rows), "threshold": threshold}
    print(f"{metrics['defective']} of {len(rows)} images look defective")
    if is_known:
        metrics |= _scores(rows, inside, outside)
        output.write_metrics(metrics)
        _show(metrics)
        output.report.table("By kind", _by_kind(metrics))

    def picture(index: int) -> Any:
        return viz.anomaly(images[index].read("rgb"), drawn[index][0], threshold, drawn[index][1])

    output.report.add(_doubtful, images, found, threshold)
    for index in drawn:
        output.draw(files[index], partial(picture, index), images[index].name, "Anomaly maps")
    show_model(output.report, model, images, reader)
    reader.check_failures()
    return metrics


def _mask(specimen: Specimen, heat: Tensor) -> Tensor:
    """Return where the defect lies in a map. A scratch thinner than one of its pixels still marks them."""
    if specimen.mask is None:
        return torch.zeros_like(heat, dtype=torch.bool)
    values = specimen.mask.read("gray").float()
    # Masks are saved as 0 and 1, as 0 and 255, and as JPEG files with ripples around their edges.
    marked = values > (values.max() / 2 if values.max() > 127 else 0)
    return F.adaptive_max_pool2d(marked.float(), list(heat.shape[1:])) > 0


def _scores(rows: Sequence[dict[str, Any]], inside: list[np.ndarray], outside: list[np.ndarray]) -> dict[str, Any]:
    kinds, scores = np.array([row["label"] for row in rows]), np.array([row["score"] for row in rows])
    right = np.array([(row["label"] == GOOD) == (row["prediction"] == GOOD) for row in rows])
    metrics: dict[str, Any] = {
        "recall": {kind: float(right[kinds == kind].mean()) for kind in sorted(map(str, set(kinds)))}
    }
    if GOOD in metrics["recall"] and len(metrics["recall"]) > 1:
        good = kinds == GOOD
        metrics["accuracy"] = float(right[good].mean() + right[~good].mean()) / 2
        metrics["image_auroc"] = area_under_roc(scores[~good], scores[good])
    if sum(map(len, inside)) and sum(map(len, outside)):
        metrics["pixel_auroc"] = area_under_roc(np.concatenate(inside), np.concatenate(outside))
    return metrics


def _doubtful(images: Sequence[Image], rows: dict[int, dict[str, Any]], threshold: float) -> Iterator[Section]:
    """Show the mistakes that lie furthest from the threshold, or without labels the most defective images."""
    is_known = all("label" in row for row in rows.values())
    chosen = [at for at, row in rows.items() if (row.get("label", GOOD) == GOOD) != (row["prediction"] == GOOD)]
    chosen.sort(key=lambda at: -abs(rows[at]["score"] - threshold))
    shown = [(images[at], f"{rows[at].get('label', 'Score')}: {rows[at]['score']:.3g}") for at in chosen]
    title = "Worst mistakes" if is_known else "Most defective"
    return answers.thumbnails(title, f"An image that scores above {threshold:.3g} counts as defective.", shown)


def _by_kind(metrics: dict[str, Any]) -> list[dict[str, object]]:
    return [{"kind": kind, "judged right": recall} for kind, recall in metrics["recall"].items()]


def _show(metrics: dict[str, Any]) -> None:
    if metrics["recall"]:
        show_table(_by_kind(metrics))
    for name in ("image", "pixel"):
        if f"{name}_auroc" in metrics:
            print(f"Area under the ROC curve, by {name}: {metrics[f'{name}_auroc']:.4f}")
