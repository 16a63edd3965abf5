"""The figures of a recognition experiment. All are fractions."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np


def score_split(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Return the recall of each class that was tested, their mean as `accuracy`, and the share of images right."""
    right = truth == predicted
    sizes, hits = np.bincount(truth), np.bincount(truth, right)
    recall = {classes[label]: float(hits[label] / sizes[label]) for label in np.flatnonzero(sizes).tolist()}
    return {"accuracy": fmean(recall.values()), "image_accuracy": float(right.mean()), "recall": recall}


def combine(splits: Sequence[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """Return the means over splits, the sample deviation of their accuracies, and the splits themselves."""
    accuracies = [split["accuracy"] for split in splits]
    recalls = {name: [split["recall"][name] for split in splits if name in split["recall"]] for name in classes}
    means = [name for name in ("image_accuracy", "validation_accuracy") if name in splits[0]]
    return {
        "accuracy": fmean(accuracies),
        "accuracy_std": stdev(accuracies) if len(splits) > 1 else 0.0,
        **{name: fmean(split[name] for split in splits) for name in means},
        "recall": {name: fmean(values) for name, values in recalls.items() if values},
        "splits": list(splits),
    }
