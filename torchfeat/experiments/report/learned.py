"""The sections on what a model has learned: eigenimages, filters, HOG templates and visual words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchfeat import HOG, SVM, FilterBank, Flatten, Patches, Pipeline, SlidingWindowDetector, SubspaceAnomaly
from torchfeat.data.dataset import Image
from torchfeat.data.images import UnreadableImageError
from torchfeat.experiments.outputs import spread
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report import pictures
from torchfeat.experiments.report.page import Gallery, Report, Section
from torchfeat.experiments.report.words import visual_words
from torchfeat.subspace.projection import Subspace
from torchfeat.viz import shades, strokes

_MOST_COMPONENTS, _MOST_FILTERS, _MOST_TEMPLATES, _MOST_IMAGES, _MOST_PIXELS = 19, 48, 10, 48, 40_000_000


def show_model(
    report: Report, model: nn.Module, images: Sequence[Image], reader: Reader, classes: Sequence[str] = ()
) -> None:
    """Add all that can be shown of a fitted model, with the help of a few of the images that it takes."""
    report.model = repr(model)
    report.add(_the_model, model, images, reader, classes)


def _the_model(model: nn.Module, images: Sequence[Image], reader: Reader, classes: Sequence[str]) -> Iterator[Section]:
    for bank in (each for each in model.modules() if isinstance(each, FilterBank)):
        tiles = [pictures.tile(each, str(n)) for n, each in enumerate(shades.signed(bank.weight[:_MOST_FILTERS, None]))]
        yield Gallery("Filters", tiles, "Mid-grey is 0, and each has its own scale.", 64)
    if (first := next(_sample(images, reader), None)) is None:
        return
    if isinstance(model, SlidingWindowDetector) and isinstance(model.features, Patches) and model.features.size == 1:
        yield from _eigenimages(model.scorer, (first.shape[1], *model.window))
    if not isinstance(model, Pipeline):
        return
    for index, stage in enumerate(model):
        features = stage.features if isinstance(stage, SubspaceAnomaly) else stage
        if isinstance(features, Patches):
            yield from _eigenimages(model[index:], (first.shape[1], features.size, features.size))
        elif isinstance(stage, Flatten) and not any(hasattr(each, "stride") for each in model[:index].modules()):
            yield from _eigenimages(model[index:], model[:index](first).shape[1:])
        elif isinstance(stage, HOG) and index == len(model) - 2:
            yield from _templates(stage, model[:index](first), model[-1], classes)
    yield from visual_words(model, _sample(images, reader))


def _sample(images: Sequence[Image], reader: Reader) -> Iterator[Tensor]:
    """Yield a few of the images, evenly spread, as batches of one. Of large ones there are fewer."""
    if not images:
        return
    count = min(len(images), _MOST_IMAGES, 1 + _MOST_PIXELS // math.prod(reader.shrunk(images[:1])[0].size))
    for image in reader.shrunk([images[index] for index in spread(len(images), count)]):
        try:
            yield image.read(reader.color)[None].to(reader.device)
        except UnreadableImageError:  # The task itself names it.
            continue


def _eigenimages(stages: nn.Module, shape: Sequence[int]) -> Iterator[Section]:
    """Show the first subspace among some stages, if its vectors are images of this shape."""
    subspace = next((each for each in stages.modules() if isinstance(each, Subspace)), None)
    if subspace and len(shape) == 3 and shape[0] in (1, 3) and subspace.components.shape[1] == math.prod(shape):
        images = shades.components(subspace, shape, _MOST_COMPONENTS)
        note = f"The first of the {len(subspace.components)} components of the {type(subspace).__name__}."
        yield Gallery("Eigenimages", [pictures.tile(image, title) for title, image in images.items()], note, 88)


def _templates(hog: HOG, image: Tensor, classifier: Any, classes: Sequence[str]) -> Iterator[Section]:
    if not isinstance(classifier, SVM) or classifier.kernel != "linear":
        return
    blocks = strokes.as_map(image, hog)
    order = hog.flatten(torch.arange(blocks.numel(), device=blocks.device).view(blocks.shape))[0].argsort()
    shown = []
    for label, weight in zip(classifier.classes[:_MOST_TEMPLATES].tolist(), classifier.weight, strict=False):
        strengths = strokes.by_cell(weight[order].view(blocks.shape[1:]).relu(), hog)
        lines = strokes.of_cells(strengths, strengths.max().item(), hog)
        shown.append(pictures.strokes(*lines, image.shape[2:], classes[label] if classes else str(label)))
    yield Gallery("HOG templates", shown, "The edges that count for a class, the brighter the more.", 190)
