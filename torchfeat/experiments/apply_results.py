"""What `task=apply` keeps of each stage and application for one image: tensors, rows of a table, and a picture."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from torchfeat import viz
from torchfeat.applications import Completions, Regions, Segments
from torchfeat.core.classifier import Classifier
from torchfeat.core.keypoints import Keypoints, apply_stage
from torchfeat.core.layout import to_float
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.reshape import Resize
from torchfeat.descriptors.cells import HOGCells
from torchfeat.descriptors.hog import HOG
from torchfeat.detection.chamfer import ChamferMatcher
from torchfeat.detection.circles import HoughCircles
from torchfeat.detection.lines import HoughLines
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.experiments.inference import answer_names
from torchfeat.filters.color import Grayscale
from torchfeat.filters.edges import EdgeMap
from torchfeat.histograms.back_projection import BackProjection
from torchfeat.subspace.anomaly import SubspaceAnomaly
from torchfeat.subspace.cca import CCA

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("torchfeat")

_MOST_SCORES = 1 << 26
"""The values, in all poses or radii, above which only the peaks of a score map are kept."""

_COLUMNS = {
    "centers": ("x", "y"),
    "centroids": ("x", "y"),
    "boxes": ("left", "top", "right", "bottom"),
    "radii": ("radius",),
    "hu": tuple(f"hu{number}" for number in range(1, 8)),
}

Rows = list[dict[str, object]]


class Result(NamedTuple):
    """One step's output for one image."""

    name: str
    tensors: Mapping[str, Tensor]
    """The step's only one has no name."""
    draw: "Callable[[], Figure]"
    rows: Rows | None = None
    columns: Sequence[str] = ()
    """Those of a table that may have no rows."""
    images: Sequence[Tensor] = ()
    """Pictures to write at their full size."""


def of_stages(model: Pipeline, pixels: Tensor, most: int | None, classes: Sequence[str]) -> tuple[Any, list[Result]]:
    """Take one image `(C, H, W)` through a pipeline. Return what comes out of it, and the result of each stage."""
    x: Any = pixels[None]
    stages, results = list(_flattened(model)), []
    for name, stage in stages:
        given = x
        image = _sized(pixels, given.shape[2:]) if isinstance(given, Tensor) and given.ndim == 4 else pixels
        if isinstance(stage, ChamferMatcher | HoughCircles | HoughLines | SlidingWindowDetector):
            is_large = getattr(stage, "out_channels", 1) * given[0, 0].numel() > _MOST_SCORES and name == stages[-1][0]
            if is_large:
                log.info("The scores of %s are too many to write; data.max_side= makes the images smaller", name)
            x = None if is_large else stage(given)
            results.append(_of_detector(name, stage, image, stage.detect(given, max_detections=most)[0], x))
        else:
            x = apply_stage(stage, given)
            results.append(_of_stage(name, stage, image, given, x, classes))
    return x, results


def of_application(pixels: Tensor, found: object) -> Result:
    """Return the result of what `apply.then` gives for one image."""
    if isinstance(found, Segments):
        areas = found.labels.flatten().bincount(minlength=len(found.centers))
        rows: Rows = [{"segment": label, "area": area} for label, area in enumerate(areas.tolist())]
        return Result("segments", found._asdict(), partial(viz.segments, pixels, found.labels), rows)
    if isinstance(found, Regions):
        fields = found._asdict()
        labels = fields.pop("labels")
        table = _table({"regions": labels.new_tensor(range(1, len(found.areas) + 1)), **fields})
        image = _sized(pixels, labels.shape)
        return Result("regions", {"labels": labels}, partial(viz.regions, image, found), *table)
    if isinstance(found, Tensor):
        return Result("then", {"": found}, partial(viz.features, found))
    raise TypeError(f"apply.then must give Segments, Regions or a tensor for each image, got {type(found).__name__}")


def of_completions(pixels: Tensor, found: Completions, names: Sequence[str]) -> Result:
    """Return the result of completing one image from scenes of these names."""
    rows: Rows = [
        {"rank": rank, "source": names[source], "cost": _rounded(cost)}
        for rank, (source, cost) in enumerate(zip(found.sources.tolist(), found.costs.tolist(), strict=True), 1)
    ]
    tensors = {"images": found.images, "regions": found.regions}
    draw = partial(viz.completions, pixels, found, names)
    return Result("completions", tensors, draw, rows, images=list(to_float(found.images)))


def _flattened(model: Pipeline) -> Iterator[tuple[str, nn.Module]]:
    for name, stage in model.arguments().items():
        if isinstance(stage, Pipeline):
            yield from ((f"{name}.{inner}", each) for inner, each in _flattened(stage))
        else:
            yield name, stage


def _sized(pixels: Tensor, size: Sequence[int]) -> Tensor:
    """Return the image at the size of a stage's input, in whose pixels that stage gives positions."""
    return pixels if pixels.shape[1:] == size else Resize(size)(pixels[None])[0]


def _of_detector(name: str, stage: nn.Module, image: Tensor, found: dict[str, Tensor], batch: Tensor | None) -> Result:
    scores = None if batch is None else batch[0]
    if isinstance(stage, ChamferMatcher):
        draw = partial(viz.placements, image, stage, found, scores)
    elif isinstance(stage, SlidingWindowDetector):
        draw = partial(viz.boxes, image, found)
    else:
        draw = partial(viz.lines if isinstance(stage, HoughLines) else viz.circles, image, found, scores)
    return Result(name, {} if scores is None else {"": scores}, draw, *_table(found))


def _of_stage(name: str, stage: nn.Module, image: Tensor, given: Any, x: Any, classes: Sequence[str]) -> Result:
    if isinstance(x, Keypoints):
        places = x.positions[0, :, x.weights[0] != 0].T * x.positions.new_tensor(image.shape[:0:-1])
        draw = partial(viz.features, x.rows().T) if isinstance(given, Keypoints) else partial(viz.points, image, places)
        return Result(name, {field: each[0] for field, each in x._asdict().items()}, draw)
    rows: Rows | None = None
    draw = partial(viz.features, x[0], getattr(stage, "names", ()))
    if isinstance(stage, Resize | Grayscale | EdgeMap | BackProjection) and x.ndim == 4 and x.shape[1] in (1, 3):
        draw = partial(viz.side_by_side, {"Image": image, name: x[0]})
    elif isinstance(stage, HOG | HOGCells) and given.shape[1] in (1, 3):
        draw = partial(viz.hog, given[0], stage)
    elif isinstance(stage, SubspaceAnomaly):
        draw = partial(viz.anomaly, image, x[0], stage.threshold)
        rows = [{"score": _rounded(x.max().item()), "defective": bool(x.max() > stage.threshold)}]
    elif isinstance(stage, Classifier):
        names = answer_names(stage, classes)
        known, (label,) = stage.classes.tolist(), stage.predict(given).tolist()
        draw = partial(viz.features, x[0], [names.get(each, str(each)) for each in known])
        rows = [{"prediction": names.get(label, label)}]
    elif isinstance(stage, CCA):
        rows = [{f"pose_{axis}": _rounded(value) for axis, value in enumerate(stage.predict(given)[0].tolist())}]
    return Result(name, {"": x[0]}, draw, rows)


def _table(fields: Mapping[str, Tensor]) -> tuple[Rows, list[str]]:
    """Turn tensors `(N,)` or `(N, k)` into N rows, and name the columns in the singular."""
    columns = {
        column: values.tolist()
        for name, field in fields.items()
        for column, values in zip(
            _COLUMNS.get(name, [name.removesuffix("s")]), field.T if field.ndim == 2 else [field], strict=True
        )
    }
    return [dict(zip(columns, map(_rounded, row), strict=True)) for row in zip(*columns.values(), strict=True)], [
        *columns
    ]


def _rounded(value: float) -> float:
    return float(f"{value:.7g}") if isinstance(value, float) else value
