"""`task=apply`: run a pipeline on images, and write each stage's output with its picture."""

import io
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import hydra
import PIL.Image
import safetensors.torch
import torch
from omegaconf import DictConfig
from torch import Tensor

from torchfeat.applications import complete_scene
from torchfeat.core.checks import check_int, check_seed
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.saving import save
from torchfeat.core.stage import Stage
from torchfeat.data.images import ImageOnDisk, shrunk
from torchfeat.detection.sliding_window import SlidingWindowDetector
from torchfeat.experiments import apply_inputs as inputs
from torchfeat.experiments import timing
from torchfeat.experiments.apply_results import Result, Rows, of_application, of_completions, of_stages
from torchfeat.experiments.models import build_model, load_model
from torchfeat.experiments.outputs import CONFIG, MODEL, PICTURES, Output, pictured
from torchfeat.experiments.reading import Reader
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.lda import LDA
from torchfeat.subspace.scorer import EigenspaceScorer

log = logging.getLogger("torchfeat")

TENSORS, TABLES, IMAGES = "tensors", "tables", "images"

_NEED_LABELS = (Classifier, CCA, LDA, EigenspaceScorer, SlidingWindowDetector)

_OPEN_SIDE = 256
"""The longer side that a pipeline gets if its `size` is left open."""

_Then = Callable[[Tensor, Tensor, ImageOnDisk], Result]
"""Takes what the last stage gives for an image, its pixels and its file."""


def apply(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write what each stage makes of each image. Return the number of images, and of the rows in each table."""
    settings = config.apply
    count, most = check_int("apply.pictures", settings.pictures, low=0), settings.get("max_detections")
    saved = None if config.model is None else load_model(config, Stage)
    reader = Reader.of(config, saved)
    images = _images(config, reader)
    if saved is None:
        model = _built(config, images).to(reader.device).eval()
    else:
        model = (saved if isinstance(saved, Pipeline) else Pipeline(model=saved)).to(reader.device)
    is_new = not model.is_fitted
    output.reserve((CONFIG, TENSORS, TABLES, IMAGES, PICTURES, *[MODEL] * is_new))
    reader.check_sizes(model[:0] if isinstance(saved, SlidingWindowDetector) else model, images)
    then = _application(config, images, reader)
    if is_new:
        _fit(model, config, images, reader)
    output.begin(config)
    if is_new:
        save(model, output.folder / MODEL, reader.notes)

    pictures, classes = (
        pictured([image.name for image in images], count),
        getattr(saved, "notes", {}).get("classes", ()),
    )
    rows: dict[str, dict[int, Rows]] = {}
    columns: dict[str, Sequence[str]] = {}
    done = 0
    for positions, batch in reader.apply(lambda pixels: pixels, images, "Applying"):
        for position, pixels in zip(positions, batch, strict=True):
            image = images[position]
            with inputs.naming(image), torch.no_grad():
                last, results = of_stages(model, pixels, most, classes)
                results += [then(last, pixels, image)] if then else []
                _write(results, image.name, pictures.get(position), output)
            for result in results:
                if result.rows is not None:
                    rows.setdefault(result.name, {})[position] = result.rows
                    columns[result.name] = result.columns or [*result.rows[0]]
            done += 1
    counts = {name: _write_table(name, columns[name], rows[name], images, output) for name in rows}
    print(", ".join(f"{name}: {number}" for name, number in [("Images", done), *counts.items()]))
    reader.check_failures()
    return {**counts, "images": done}


def _images(config: DictConfig, reader: Reader) -> list[ImageOnDisk]:
    root, mask = config.data.root, config.apply.mask
    images = inputs.sample_images(config.apply.samples, reader) if root is None else reader.find(root)
    return inputs.Masks(mask, reader).without_own(images)


def _built(config: DictConfig, images: Sequence[ImageOnDisk]) -> Pipeline:
    """Build the config's pipeline, as far as it needs no labels."""
    if config.get("size", 0) is None:
        config.size = list(shrunk(images[0], _OPEN_SIDE).size)
    if str(config.pipeline.get("_target_")).endswith(SlidingWindowDetector.__name__):
        stages = {name: config.pipeline.get(name) for name in ("features", "scorer")}
        config.pipeline = {"_target_": "torchfeat.Pipeline", **stages}  # Its window would come from the labels too.
    model = build_model(config, check_seed(config.seed), Stage)
    model = model if isinstance(model, Pipeline) else Pipeline(model=model)
    for index, (name, stage) in enumerate(model.arguments().items()):
        if any(isinstance(part, _NEED_LABELS) for part in stage.modules()):
            if not index:
                raise ValueError(f"the first stage, {name}, needs labels; train the pipeline, and apply it with model=")
            log.info("Stopping before %s, which needs labels; model= applies a pipeline that is trained", name)
            return model[:index]
    return model


def _fit(model: Pipeline, config: DictConfig, images: Sequence[ImageOnDisk], reader: Reader) -> None:
    examples, masks = inputs.examples(config, images, reader)
    if len(examples) == 1 and config.apply.examples is None and masks is None:
        log.warning("fitting on one image, which leaves nothing of a centred vector; apply.examples= names others")
    with reader.fitting(model, examples, None, "Fitting", go_on=True) as batches:
        try:
            model.fit(inputs.Examples(batches, masks))
        except ValueError as error:
            raise ValueError(f"cannot fit the pipeline: {error} (apply.examples= names images to fit it on)") from error


def _application(config: DictConfig, images: Sequence[ImageOnDisk], reader: Reader) -> _Then | None:
    if config.apply.then is None:
        return None
    function = hydra.utils.instantiate(config.apply.then, _partial_=True, _convert_="all")
    booked = timing.spent(f"Running {getattr(function.func, '__name__', 'apply.then')}")(function)
    if function.func is complete_scene:
        complete = inputs.Completer(booked, config, images, reader)
        return lambda x, pixels, image: of_completions(x[0], *complete(x[0], image))
    return lambda x, pixels, image: of_application(pixels, booked(x)[0])


def _write(results: Sequence[Result], name: str, picture: str | None, output: Output) -> None:
    tensors = {
        f"{result.name}.{key}" if key else result.name: value.cpu().clone(memory_format=torch.contiguous_format)
        for result in results
        for key, value in result.tensors.items()
    }
    output.write(f"{TENSORS}/{name}.safetensors", safetensors.torch.save(tensors))
    for number, result in enumerate(results, 1):
        for rank, image in enumerate(result.images, 1):
            output.write(f"{IMAGES}/{name}.{rank}.png", _png(image))
        if picture:
            file = f"{picture.removesuffix('.png')}_{number}_{_plain(result.name)}.png"
            output.draw(file, result.draw, name, f"{number}. {result.name}")


def _write_table(
    name: str, columns: Sequence[str], found: dict[int, Rows], images: Sequence[ImageOnDisk], output: Output
) -> int:
    """Write the rows of all images in their order, and return how many there are."""
    rows = [{"path": images[position].name, **row} for position in sorted(found) for row in found[position]]
    output.write_rows(f"{TABLES}/{_plain(name)}.csv", ["path", *columns], (row.values() for row in rows))
    output.report.table(name, [{key: str(value) for key, value in row.items()} for row in rows])
    return len(rows)


def _png(image: Tensor) -> bytes:
    content, pixels = io.BytesIO(), (image.clamp(0, 1) * 255).round().byte().cpu()
    PIL.Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(content, "png")
    return content.getvalue()


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)
