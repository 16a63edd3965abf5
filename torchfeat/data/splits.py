"""Seeded splits that keep the classes' proportions, and keep each group of images on one side."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchfeat.core.checks import check_float, check_int, check_pattern
from torchfeat.data.dataset import Dataset
from torchfeat.data.poses import in_bands, on_grid

log = logging.getLogger("torchfeat")

_DEFAULT_SHARE = 0.8


class NoValidationError(ValueError):
    """The training images are too few to hold some out."""


class _NothingLeftError(ValueError):
    pass


class Split(NamedTuple):
    """Indices into a data set, and the seed for what is fitted on them."""

    train: np.ndarray
    test: np.ndarray
    seed: int
    validation: "Split | None" = None
    """A split that holds no test image, by which to choose among settings."""
    subsets: tuple[tuple[str, np.ndarray], ...] = ()
    """Named parts of the test images, each of which gets an accuracy of its own."""


def make_splits(
    dataset: Dataset,
    *,
    train: float | None = None,
    folds: int | None = None,
    repeats: int = 1,
    groups: str | None = None,
    validation: float | None = None,
    pose_step: float | Sequence[float | None] | None = None,
    pose_bands: Sequence[float] | None = None,
    seed: int = 0,
    strangers: bool = False,
) -> list[Split]:
    """Split a data set `repeats` times, with the seeds `seed`, `seed + 1` and so on.

    Args:
        dataset: Its own parts are used, unless `train` or `folds` is given or it has no test part.
        train: The share of each class to train on, or from 1 up the number of images. The default is 0.8.
        folds: Cross-validate with this many folds instead.
        repeats: With the data set's own parts, only the seed of the fit changes.
        groups: A regular expression. Files whose names give the same match, or the same captures, stay together.
        validation: The share of the training images to validate on, where the data set has no such part.
        pose_step: Train on the images whose poses are multiples of this, and test on the rest.
        pose_bands: Train on those up to the first of these angles from the pose 0, and test on each band after it.
        seed: The first seed.
        strangers: Allow test images of classes that have no training images, for a classifier that rejects.
    """
    ways = {"train": train, "folds": folds, "pose_step": pose_step, "pose_bands": pose_bands}
    if len(chosen := [name for name, value in ways.items() if value is not None]) > 1:
        raise ValueError(f"split.{chosen[0]} and split.{chosen[1]} exclude each other; set one of them to null")
    subsets: dict[str, np.ndarray] = {}
    if pose_step is not None or pose_bands is not None:
        dataset, subsets = _parted_by_pose(dataset, pose_step, pose_bands)
    group_of, everything = _groups(dataset, groups), np.arange(len(dataset.images))
    own = {part: np.flatnonzero(dataset.parts == part) for part in ("train", "validation", "test")}
    is_given = train is None and folds is None and len(own["test"]) > 0
    if is_given:
        _check_given(dataset, group_of, strangers)
    splits = []
    for each in range(seed, seed + check_int("split.repeats", repeats, high=1000)):
        dealer = _Dealer(dataset, group_of, each)
        if is_given:
            drawn = [Split(own["train"], own["test"], each, subsets=tuple(subsets.items()))]
        elif folds is None:
            drawn = [dealer.hold_out(everything, _DEFAULT_SHARE if train is None else train)]
        else:
            drawn = dealer.folds(everything, check_int("split.folds", folds, 2, min(1000, len(everything))))
        for split in drawn:
            if is_given and len(own["validation"]):
                split = split._replace(validation=Split(split.train, own["validation"], each))
            elif validation:
                split = split._replace(validation=dealer.for_validation(split.train, validation))
            splits.append(split)
    tested = {label for split in splits for label in np.unique(dataset.labels[split.test])}
    if untested := [name for label, name in enumerate(dataset.classes) if label not in tested]:
        log.warning("the classes %s have no test images, so the accuracy leaves them out", untested)
    return splits


class _Dealer:
    """Deals shuffled groups, each to the side that most lacks its classes."""

    def __init__(self, dataset: Dataset, group_of: np.ndarray, seed: int) -> None:
        self.dataset, self.group_of, self.seed = dataset, group_of, seed
        self.random = np.random.default_rng(seed)

    def hold_out(self, indices: np.ndarray, train: float) -> Split:
        sizes = np.bincount(self.dataset.labels[indices])
        if check_float("split.train", train) < 1:
            wanted = np.clip(np.round(train * sizes), 1, np.maximum(sizes - 1, 1))
        else:
            wanted = np.full(len(sizes), check_int("split.train, unless a fraction,", train))
            if small := [self.dataset.classes[label] for label in np.flatnonzero(sizes < wanted).tolist()]:
                raise ValueError(f"split.train asks for {train} images a class, but {small} have fewer")
        return self._split(indices, self._deal(indices, [wanted.tolist(), (sizes - wanted).tolist()]) == 1)

    def for_validation(self, indices: np.ndarray, share: float) -> Split:
        try:
            return self.hold_out(indices, 1 - check_float("split.validation", share, high=0.9))
        except _NothingLeftError:
            raise NoValidationError(
                "no class has a training image, or a group of them, to spare for validation; set split.validation=null"
            ) from None

    def folds(self, indices: np.ndarray, count: int) -> list[Split]:
        sides = self._deal(indices, [(np.bincount(self.dataset.labels[indices]) / count).tolist()] * count)
        return [self._split(indices, sides == fold) for fold in range(count)]

    def _deal(self, indices: np.ndarray, wanted: Sequence[Sequence[float]]) -> np.ndarray:
        """Return each image's side, given how many images of each class each side should get."""
        labels, groups = self.dataset.labels[indices].tolist(), self.group_of[indices].tolist()
        contents: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for group, label in zip(groups, labels, strict=True):
            contents[group][label] += 1
        sizes, held, totals, side_of = Counter(labels), [Counter[int]() for _ in wanted], [0] * len(wanted), {}

        def need(side: int, content: Counter[int]) -> tuple[float, int]:
            lacks = {c: 1 - held[side][c] / wanted[side][c] if wanted[side][c] else -1e9 for c in content}
            # Among equal folds the smallest goes first. Otherwise the training side does.
            return sum(lacks[c] * content[c] / sizes[c] for c in content), -totals[side] if len(wanted) > 2 else 0

        for group in self.random.permutation(list(contents)).tolist():
            content = contents[group]
            side_of[group] = side = max(range(len(wanted)), key=lambda side, content=content: need(side, content))  # type: ignore[misc]
            held[side].update(content)
            totals[side] += content.total()
        return np.array([side_of[group] for group in groups])

    def _split(self, indices: np.ndarray, is_test: np.ndarray) -> Split:
        """Make a split, in which a class that has too few groups for both sides is trained on."""
        labels, groups = self.dataset.labels[indices], self.group_of[indices]
        is_test = is_test & ~np.isin(groups, groups[~np.isin(labels, labels[~is_test])])
        if not is_test.any():
            raise _NothingLeftError(
                f"{len(indices)} images in {len(set(groups))} groups leave none to test on; "
                "add images, or lower split.train or split.folds"
            )
        return Split(indices[~is_test], indices[is_test], self.seed)


def _parted_by_pose(dataset: Dataset, step: object, edges: object) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Return the data set with new parts, of which some may be `"unused"`, and the images of each band."""
    setting = "split.pose_step" if edges is None else "split.pose_bands"
    if dataset.poses is None:
        raise ValueError(f"{setting} needs poses; give data.pattern a group, or data.labels a column, named pose")
    trained, bands = (on_grid(dataset.poses, step), {}) if edges is None else in_bands(dataset.poses, edges)
    tested = np.any([*bands.values()], 0) if bands else ~trained
    if not trained.any() or not tested.any():
        raise ValueError(
            f"{setting} leaves no image to {'test' if trained.any() else 'train'} on, where the poses go from "
            f"{dataset.poses.min():g} to {dataset.poses.max():g}; change it, or data.pose_scale"
        )
    parts = np.select([trained, tested], ["train", "test"], "unused")
    return replace(dataset, parts=parts), {name: np.flatnonzero(band) for name, band in bands.items()}


def _groups(dataset: Dataset, pattern: str | None) -> np.ndarray:
    if pattern is None:
        return np.arange(len(dataset.images))
    expression = check_pattern("split.groups", pattern)
    numbers: dict[object, int] = {}
    groups = []
    for image in dataset.images:
        match = expression.search(image.name.rpartition("/")[2]) or expression.search(image.name)
        if match is None:
            raise ValueError(f"split.groups is {pattern!r}, which does not match {image.name!r}")
        groups.append(numbers.setdefault(match.groups() or match[0], len(numbers)))
    return np.array(groups)


def _check_given(dataset: Dataset, group_of: np.ndarray, strangers: bool) -> None:
    trained = dataset.parts == "train"
    unknown = [dataset.classes[label] for label in np.setdiff1d(dataset.labels, dataset.labels[trained])]
    if unknown and not (strangers and trained.any()):
        raise ValueError(
            f"the classes {unknown} have no training images; give their folders the same name in each part"
        )
    part_of: dict[int, str] = {}
    for image, group, part in zip(dataset.images, group_of, dataset.parts, strict=True):
        if part != "unused" and part_of.setdefault(group, part) != part:
            raise ValueError(
                f"the group of {image.name!r} has images in both {part_of[group]} and {part}; "
                "move them, or draw a new split with split.train"
            )
