"""The figures of a recognition experiment. All are fractions."""

import re
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from torchfeat.subspace import poses

_PERCENTAGE = re.compile(r"(validation_|image_|strangers_)?(accuracy|recall|average_precision|error$|rejected|judged)")


def worded(name: str, value: object) -> str:
    """Return a figure as people read it: a share of the images in percent, and any other number in four digits."""
    if isinstance(value, float):
        return f"{value:.1%}" if _PERCENTAGE.match(name) else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def score_split(
    truth: np.ndarray, predicted: np.ndarray, leanings: np.ndarray, classes: Sequence[str], known: Sequence[int]
) -> dict[str, Any]:
    """Return the recall of each class that was tested, their mean as `accuracy`, and the share of images right.

    Two classes also get an `auc`, from each image's leaning towards the second. An image of a class that is not
    `known` from training is right if it is rejected.
    """
    right = np.where(np.isin(truth, known), truth == predicted, ~np.isin(predicted, known))
    sizes, hits = np.bincount(truth), np.bincount(truth, right)
    recall = {classes[label]: float(hits[label] / sizes[label]) for label in np.flatnonzero(sizes).tolist()}
    scores = {
        "accuracy": fmean(recall.values()),
        "image_accuracy": float(right.mean()),
        "error": float((~right).mean()),
    }
    if len(classes) == len(recall) == len(known) == 2:
        scores["auc"] = area_under_roc(leanings[truth == 1], leanings[truth == 0])
    return {**scores, "recall": recall}


def score_rejection(truth: np.ndarray, predicted: np.ndarray, known: Sequence[int]) -> dict[str, float]:
    """Return the share of the known classes' images that was `rejected`, and that of any others."""
    rejected, is_known = ~np.isin(predicted, known), np.isin(truth, known)
    groups = {"rejected": rejected[is_known], "strangers_rejected": rejected[~is_known]}
    return {name: float(each.mean()) for name, each in groups.items() if len(each)}


def score_poses(
    truth: np.ndarray, estimated: np.ndarray, names: Sequence[str], periods: poses.Periods
) -> dict[str, float]:
    """Return the median and the mean error of each parameter of `(N, P)`: in degrees if it is an angle."""
    errors = poses.errors(torch.from_numpy(estimated), torch.from_numpy(truth), periods).numpy()
    scores: dict[str, float] = {}
    for name, column, period in zip(names, errors.T, poses.each_period(periods, len(names)), strict=True):
        unit, values = ("degrees", column * 360 / period) if period else ("error", column)
        scores |= {f"{name}_median_{unit}": float(np.median(values)), f"{name}_mean_{unit}": float(values.mean())}
    return scores


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the chance that a positive scores more than a negative. A tie counts half."""
    ordered = np.sort(negatives)
    beaten = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def combine(splits: Sequence[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """Return the means over splits, the sample deviation of their accuracies, and the splits themselves."""
    names = [name for name in splits[0] if all(isinstance(each.get(name), float) for each in splits)]
    means = {name: fmean(split[name] for split in splits) for name in names}
    if "accuracy" not in means:
        return {**means, "splits": list(splits)}
    recalls = {name: [split["recall"][name] for split in splits if name in split["recall"]] for name in classes}
    return {
        "accuracy": means["accuracy"],
        "accuracy_std": stdev(split["accuracy"] for split in splits) if len(splits) > 1 else 0.0,
        **means,
        "recall": {name: fmean(values) for name, values in recalls.items() if values},
        "splits": list(splits),
    }
