"""The sections on a model's answers: what it confused, where it was most wrong, and examples."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from torchfeat import CCA, ParametricEigenspace
from torchfeat.core.classifier import Classifier
from torchfeat.data.dataset import Dataset, Image
from torchfeat.experiments.inference import Answer
from torchfeat.experiments.report.page import MOST_PICTURES, Bars, Confusion, Gallery, Section
from torchfeat.experiments.report.pictures import thumbnail
from torchfeat.subspace import poses

_MOST_CLASSES = 24


def mistakes(
    dataset: Dataset, tested: Sequence[tuple[int, Answer]], names: Mapping[int, str], last: Classifier | CCA
) -> Iterator[Section]:
    """Show what a recogniser confused and where it was most wrong, given the answers to a data set's test images."""
    indices, found = np.array([index for index, _ in tested]), [answer for _, answer in tested]
    if isinstance(last, Classifier):
        truth, predicted = dataset.labels[indices], np.array([each.label for each in found])
        yield from confusion_matrix(truth, predicted, names)
        is_stranger = ~np.isin(truth, dataset.labels[dataset.parts == "train"])
        is_right = (truth == predicted) | (is_stranger & np.isin(predicted, [*last.rejections]))
        chosen = _worst(np.where(is_right, -np.inf, np.nan_to_num([each.margin for each in found])), indices)
        shown = [(dataset.images[indices[at]], f"{names[truth[at]]} → {names[predicted[at]]}") for at in chosen]
        note = (
            f"Of {(~is_right).sum():,} wrong answers, those that won by the widest margin: the truth, and the answer."
        )
        yield from thumbnails("Worst mistakes", note, shown)
    if isinstance(last, CCA | ParametricEigenspace) and dataset.poses is not None:
        true, estimated = dataset.poses[indices], np.array([each.pose for each in found])
        errors = poses.errors(torch.from_numpy(estimated), torch.from_numpy(true), last.periods).numpy()
        shown = [
            (dataset.images[indices[at]], f"{_listed(true[at])} → {_listed(estimated[at])}")
            for at in _worst((errors / errors.mean(0).clip(1e-30)).sum(1), indices)
        ]
        yield from thumbnails("Worst poses", "The true pose, and the estimate.", shown)


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, names: Mapping[int, str]) -> Iterator[Section]:
    """Count the answers to each class. Of many classes, show those that take part in the most mistakes."""
    classes, note = np.unique(truth), "Rows are the true classes, with their recall, and columns the answers."
    if len(classes) > _MOST_CLASSES:
        involved = np.stack([truth, predicted])[:, truth != predicted]
        mistakes = np.bincount(involved[np.isin(involved, classes)], minlength=classes.max() + 1)[classes]
        note += f" These are the {_MOST_CLASSES} of {len(classes):,} classes that take part in the most mistakes."
        classes = np.sort(classes[np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES]])
    is_shown = np.isin(truth, classes)
    truth, predicted = truth[is_shown], predicted[is_shown]
    others = np.setdiff1d(predicted, classes)
    answers = np.concatenate([classes, others if len(others) <= 3 else others[:0]])
    counts = [(predicted[truth == label, None] == answers).sum(0).tolist() for label in classes]
    titles = [names[label] for label in answers.tolist()]
    if len(others) > 3:
        titles.append("(others)")
        counts = [[*row, int((truth == label).sum()) - sum(row)] for row, label in zip(counts, classes, strict=True)]
    yield Confusion("Confusion matrix", titles[: len(classes)], titles, counts, note)


def thumbnails(title: str, note: str, shown: Sequence[tuple[Image, str]]) -> Iterator[Section]:
    """Show the first of some images with their captions."""
    yield Gallery(title, [thumbnail(image, caption) for image, caption in shown[:MOST_PICTURES]], note)


def shares(title: str, counts: Counter[str]) -> Iterator[Section]:
    """Show how many images got each of the commonest answers."""
    note = f"These are the commonest {_MOST_CLASSES} of {len(counts):,}." if len(counts) > _MOST_CLASSES else ""
    yield Bars(title, [(name, count, f"{count:,}") for name, count in counts.most_common(_MOST_CLASSES)], note)


def _worst(badness: np.ndarray, images: np.ndarray) -> list[int]:
    """Return the places of the greatest finite badness, and for an image that several splits test only one."""
    order = np.argsort(-badness, kind="stable")[: np.isfinite(badness).sum()]
    return order[np.sort(np.unique(images[order], return_index=True)[1])[:MOST_PICTURES]].tolist()


def _listed(pose: np.ndarray) -> str:
    return ", ".join(f"{each:.4g}" for each in pose)
