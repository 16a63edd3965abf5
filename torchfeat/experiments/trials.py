"""From the `data` and `split` settings to the scenes that a detector is trained and tested on."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from omegaconf import DictConfig

from torchfeat.core.checks import check_choice, check_float
from torchfeat.data import Dataset, read_classes, read_images
from torchfeat.data.scenes import Scene, crops_as_scenes, read_box_table, read_coco, read_uiuc_locations
from torchfeat.data.splits import make_splits
from torchfeat.detection.evaluation import Rule, by_ellipsoid, by_overlap
from torchfeat.experiments import timing
from torchfeat.experiments.datasets import labelled, root_of
from torchfeat.experiments.outputs import expanded
from torchfeat.experiments.reading import LISTING

_WINDOW_AREA = 64 * 128


class Trial(NamedTuple):
    """Scenes to test a detector on, and the rule that scores it."""

    scenes: Sequence[Scene]
    rule: Rule
    one_scale: bool = False


class DetectionData(NamedTuple):
    """Training scenes, named tests, and optionally a part of the former with a test on the rest of them."""

    train: Sequence[Scene]
    tests: dict[str, Trial]
    validation: tuple[Sequence[Scene], Trial] | None


@timing.spent(LISTING)
def read_detection_data(config: DictConfig) -> DetectionData:
    """Read crops or files of boxes, and split them. Tests that come with the data stay as they are."""
    data, root, rule = config.data, root_of(config.data), overlap_rule(config)
    if root is None:
        raise ValueError("a detector needs data.root, with folders of crops or with a COCO or CSV file in data.boxes")
    if config.split.folds is not None or config.split.repeats != 1:
        raise ValueError("a detector is trained once; leave out split.folds and split.repeats, and sweep over seed")
    given: dict[str, Trial] = {}
    if check_choice("data.format", data.format, ("folders", "uiuc")) == "uiuc":
        dataset = read_classes(root / "TrainImages", pattern="(?P<label>pos|neg)-")
        scenes, rule = crops_as_scenes(dataset), by_ellipsoid
        for name, suffix in (("single", ""), ("multi", "_Scale")):
            located = read_uiuc_locations(root / f"TestImages{suffix}", root / f"trueLocations{suffix}.txt")
            given[name] = Trial(located, rule, one_scale=name == "single")
    elif data.boxes is None:
        dataset = labelled(root, data)
        scenes = crops_as_scenes(dataset, data.category)
    else:
        scenes = annotated(data, data.boxes, root)
        kinds = ["objects" if annotation and len(annotation.boxes) else "background" for _, annotation in scenes]
        dataset = Dataset.of([image for image, _ in scenes], kinds, ["train"] * len(scenes))
    if data.test_boxes is not None:
        given = {"test": Trial(annotated(data, data.test_boxes, data.test_root or root), rule)}
        same_root = data.test_root is None or expanded(data.test_root).resolve() == root.resolve()
        if same_root and (
            shared := {image.name for image, _ in scenes} & {image.name for image, _ in given["test"].scenes}
        ):
            raise ValueError(f"{min(shared)} is among both the training and the test images; keep them apart")

    def some(indices: Sequence[int]) -> list[Scene]:
        return [scenes[index] for index in indices]

    if given:
        train, tests = scenes, given
        share = config.split.validation and 1 - check_float("split.validation", config.split.validation, high=0.9)
        inner = make_splits(dataset, train=share, groups=config.split.groups, seed=config.seed)[0] if share else None
    else:
        (split,) = make_splits(dataset, **config.split, seed=config.seed)
        train, tests, inner = (
            some(split.train.tolist()),
            {"test": Trial(some(split.test.tolist()), rule)},
            split.validation,
        )
    return DetectionData(train, tests, inner and (some(inner.train.tolist()), Trial(some(inner.test.tolist()), rule)))


def annotated(data: DictConfig, file: object, root: object) -> list[Scene]:
    """Read a COCO file, or a table of boxes, whose images lie in `root`."""
    if expanded(file).suffix.lower() in (".csv", ".tsv", ".txt"):
        images = read_images(str(root), exclude=data.exclude, skip_unreadable=data.skip_unreadable)
        return read_box_table(expanded(file), expanded(root), images, data.category)
    return read_coco(str(file), str(root), data.category, skip_unreadable=data.skip_unreadable)


def overlap_rule(config: DictConfig) -> Rule:
    """Return the rule by which a detection counts as a hit."""
    return by_overlap(check_float("detection.iou", config.detection.iou, high=1))


def suitable_window(scenes: Sequence[Scene], most_pixels: float = math.inf) -> tuple[list[int], int]:
    """Return a window and a margin. It has the typical object's proportions, and is no larger than the small ones."""
    if crops := [image.size for image, annotation in scenes if annotation is None]:
        height, width = (median(side) for side in zip(*crops, strict=True))
        shrink = min(1, math.sqrt(min(2 * _WINDOW_AREA, most_pixels) / (height * width)))
        return [round(height * shrink), round(width * shrink)], 0
    sizes = [box[2:] - box[:2] for _, annotation in scenes if annotation for box in annotation.boxes]
    if not sizes:
        raise ValueError("the training images have no boxes")
    aspect = median(float(height / width) for width, height in sizes)
    area = min(max(sorted(float(size.prod()) for size in sizes)[len(sizes) // 20], 24 * 24), _WINDOW_AREA)
    if most_pixels < math.inf:  # So small a window has no pixels to spare for context.
        return [round(math.sqrt(min(area, most_pixels) * ratio)) for ratio in (aspect, 1 / aspect)], 0
    margin = 8
    return [8 * max(1, round(math.sqrt(area * ratio) / 8)) + 2 * margin for ratio in (aspect, 1 / aspect)], margin
