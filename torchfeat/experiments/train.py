"""`task=train`: fit a pipeline on each split of a data set, and test it."""

import re
from typing import Any

import numpy as np
from omegaconf import DictConfig

from torchfeat.core.checks import check_seed
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.saving import save
from torchfeat.data import Dataset
from torchfeat.data.splits import Split, make_splits
from torchfeat.experiments.console import show_table
from torchfeat.experiments.datasets import read_dataset
from torchfeat.experiments.finetuning import check_finetuning, finetune
from torchfeat.experiments.inference import Answer, answer_names, check_recognizer, recognize
from torchfeat.experiments.metrics import combine, score_poses, score_rejection, score_split
from torchfeat.experiments.models import build_model
from torchfeat.experiments.outputs import CONFIG, METRICS, MODEL, PREDICTIONS, Output
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report import answers
from torchfeat.experiments.report.learned import show_model
from torchfeat.subspace.cca import CCA
from torchfeat.subspace.parametric import ParametricEigenspace
from torchfeat.subspace.poses import each_period

_VALIDATED = re.compile(r"accuracy|pose.*_mean_\w+")


def train(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write the first split's model, and the predictions and metrics of all splits. Return the metrics."""
    output.reserve((CONFIG, MODEL, METRICS, PREDICTIONS))
    reader, seed = Reader.of(config), check_seed(config.seed)
    unfitted = build_model(config, seed, Pipeline).to(reader.device)
    last = check_recognizer(unfitted)
    check_finetuning(unfitted, config.finetune)
    dataset = read_dataset(config.data, for_poses=isinstance(last, CCA | ParametricEigenspace))
    _labels(last, dataset)  # To name missing poses before any work.
    strangers = isinstance(last, CCA) or bool(last.rejections)
    splits = make_splits(dataset, **config.split, seed=seed, strangers=strangers)
    if isinstance(last, Classifier):
        last.check_size(max(len(split.train) for split in splits))
    reader.check_sizes(unfitted, dataset.images)
    output.announce(
        f"Training on {len(splits[0].train):,} images and testing on {len(splits[0].test):,}, in "
        f"{len(dataset.classes):,} classes, on {reader.device}" + (f", {len(splits)} times" if splits[1:] else "")
    )

    scores, rows, tested, names = [], [], [], answer_names(last, dataset.classes)
    for number, split in enumerate(splits):
        step = f" ({number + 1} of {len(splits)})" if len(splits) > 1 else ""
        model = _fit(config, dataset, split, reader, f"Training{step}")
        if number == 0:  # Saved at once, so that no later failure loses it.
            output.begin(config)
            notes = {"classes": list(dataset.classes), "poses": list(dataset.pose_names), **reader.notes}
            save(model, output.folder / MODEL, notes)
            saved = model
        score, found = _test(model, dataset, split, reader, f"Testing{step}")
        if (inner := split.validation) is not None:
            if len(inner.train) < len(split.train):
                model = _fit(config, dataset, inner, reader, f"Training for validation{step}")
            validation = _test(model, dataset, inner, reader, f"Validating{step}")[0]
            score |= {f"validation_{name}": validation[name] for name in validation if _VALIDATED.fullmatch(name)}
        scores.append({"seed": split.seed, "train_images": len(split.train), **score})
        rows += [{**_row(dataset, index, answer, names), "split": number} for index, answer in found]
        tested += found

    metrics = combine(scores, dataset.classes)
    output.write_table(PREDICTIONS, rows)
    output.write_metrics(metrics)
    _show(metrics)
    output.report.add(answers.mistakes, dataset, tested, names, last)
    show_model(output.report, saved, [dataset.images[index] for index in splits[0].train], reader, dataset.classes)
    reader.check_failures()
    return metrics


def _fit(config: DictConfig, dataset: Dataset, split: Split, reader: Reader, description: str) -> Pipeline:
    model = build_model(config, split.seed, Pipeline).to(reader.device).eval()
    images = [dataset.images[index] for index in split.train]
    labels = _labels(check_recognizer(model), dataset)[split.train]
    with reader.fitting(model, images, labels, description) as batches:
        model.fit(batches, distributed=reader.ranks)
    if config.finetune.epochs:
        finetune(model, images, labels, reader, config.finetune, split.seed)
    return model


def _labels(last: Classifier | CCA, dataset: Dataset) -> np.ndarray:
    """Return what the last stage learns from: classes, poses, or both."""
    if not isinstance(last, CCA | ParametricEigenspace):
        return dataset.labels
    if dataset.poses is None:
        raise ValueError(
            f"a {type(last).__name__} needs poses; give data.pattern a group, or data.labels a column, named pose"
        )
    each_period(last.periods, len(dataset.pose_names))
    return dataset.poses if isinstance(last, CCA) else np.column_stack([dataset.labels, dataset.poses])


def _test(
    model: Pipeline, dataset: Dataset, split: Split, reader: Reader, description: str
) -> tuple[dict[str, Any], list[tuple[int, Answer]]]:
    """Return the scores, and each test image's index with its answer."""
    last = check_recognizer(model)
    results = recognize(model, [dataset.images[index] for index in split.test], reader, description)
    if not results:
        raise ValueError(f"no test image can be read: {next(iter(reader.failures))}")
    tested, found = split.test[list(results)], list(results.values())
    scores: dict[str, Any] = {"test_images": len(tested)}
    if isinstance(last, Classifier):
        scores |= _recognition(last, dataset, split, tested, found)
    if isinstance(last, CCA | ParametricEigenspace) and dataset.poses is not None:
        estimated = np.array([answer.pose for answer in found])
        scores |= score_poses(dataset.poses[tested], estimated, dataset.pose_names, last.periods)
    return scores, list(zip(tested.tolist(), found, strict=True))


def _row(dataset: Dataset, index: int, answer: Answer, names: dict[int, str]) -> dict[str, object]:
    """Return an image's line of the predictions, with the true values of what the model has answered."""
    cells: dict[str, object] = {"path": dataset.images[index].name}
    if answer.label is not None:
        cells["label"] = dataset.classes[dataset.labels[index]]
    if answer.pose and dataset.poses is not None:
        cells.update(zip(dataset.pose_names, dataset.poses[index].tolist(), strict=True))
    return cells | answer.cells(names, dataset.pose_names)


def _recognition(
    classifier: Classifier, dataset: Dataset, split: Split, tested: np.ndarray, found: list[Answer]
) -> dict[str, Any]:
    truth, known = dataset.labels[tested], classifier.classes.tolist()
    predicted, leanings = np.array([each.label for each in found]), np.array([each.leaning for each in found])
    scores = score_split(truth, predicted, leanings, dataset.classes, known)
    for name, members in split.subsets:
        if (some := np.isin(tested, members)).any():
            within = score_split(truth[some], predicted[some], leanings[some], dataset.classes, known)
            scores[f"accuracy_{name}"] = within["accuracy"]
    return scores | (score_rejection(truth, predicted, known) if classifier.rejections else {})


def _show(metrics: dict[str, Any]) -> None:
    if "accuracy" in metrics:
        _show_recognition(metrics)
    for name, value in metrics.items():
        if name.startswith("pose"):
            print(f"{name.replace('_degrees', '_error_in_degrees').replace('_', ' ').capitalize()}: {value:.3g}")


def _show_recognition(metrics: dict[str, Any]) -> None:
    show_table([{"class": name, "recall": recall} for name, recall in metrics["recall"].items()])
    count = len(metrics["splits"])
    spread = f" ± {metrics['accuracy_std']:.1%} over {count} splits" if count > 1 else ""
    print(f"Accuracy, as the mean over classes: {metrics['accuracy']:.1%}{spread}")
    for name in metrics:
        if band := re.fullmatch(r"accuracy_([\d.]+)_([\d.]+)", name):
            print(f"From {band[1]} to {band[2]} degrees: {metrics[name]:.1%}")
    if "auc" in metrics:
        print(f"Area under the ROC curve: {metrics['auc']:.4f}")
    if "rejected" in metrics:
        print(f"Rejected, of the images of known classes: {metrics['rejected']:.1%}")
    if "strangers_rejected" in metrics:
        print(f"Rejected, of the images of other classes: {metrics['strangers_rejected']:.1%}")
    if "validation_accuracy" in metrics:
        print(f"On the validation images: {metrics['validation_accuracy']:.1%}")
