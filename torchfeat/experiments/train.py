"""`task=train`: fit a pipeline on each split of a data set, and test it."""

import logging
from typing import Any

import numpy as np
from omegaconf import DictConfig

from torchfeat.core.checks import check_seed
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.saving import save
from torchfeat.data import Dataset
from torchfeat.data.splits import Split, make_splits
from torchfeat.experiments.configs import build_model
from torchfeat.experiments.console import progress, show_table
from torchfeat.experiments.datasets import read_dataset
from torchfeat.experiments.inference import Reader, answer_names, check_recognizer, recognize
from torchfeat.experiments.metrics import combine, score_rejection, score_split
from torchfeat.experiments.outputs import CONFIG, METRICS, MODEL, PREDICTIONS, Output

log = logging.getLogger("torchfeat")


def train(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write the first split's model, and the predictions and metrics of all splits. Return the metrics."""
    output.reserve((CONFIG, MODEL, METRICS, PREDICTIONS))
    reader, seed = Reader.of(config), check_seed(config.seed)
    unfitted = build_model(config, seed, Pipeline).to(reader.device)
    classifier = check_recognizer(unfitted)
    dataset = read_dataset(config.data)
    splits = make_splits(dataset, **config.split, seed=seed, strangers=bool(classifier.rejections))
    classifier.check_size(max(len(split.train) for split in splits))
    reader.try_extremes(unfitted, dataset.images)
    sizes = len(splits[0].train), len(splits[0].test), len(dataset.classes)
    log.info("Training on %d images and testing on %d, in %d classes, on %s", *sizes, reader.device)

    scores, rows = [], []
    for number, split in enumerate(splits):
        step = f" ({number + 1} of {len(splits)})" if len(splits) > 1 else ""
        model = _fit(config, dataset, split, reader, f"Training{step}")
        if number == 0:  # Saved at once, so that no later failure loses it.
            output.begin(config)
            save(model, output.folder / MODEL, {"classes": list(dataset.classes), "color": reader.color})
        score, predictions = _test(model, dataset, split, reader, f"Testing{step}")
        if (inner := split.validation) is not None:
            if len(inner.train) < len(split.train):
                model = _fit(config, dataset, inner, reader, f"Training for validation{step}")
            score["validation_accuracy"] = _test(model, dataset, inner, reader, f"Validating{step}")[0]["accuracy"]
        scores.append({"seed": split.seed, "train_images": len(split.train), **score})
        rows += [{**row, "split": number} for row in predictions]

    metrics = combine(scores, dataset.classes)
    output.write_table(PREDICTIONS, rows)
    output.write_json(METRICS, metrics)
    _show(metrics)
    reader.report()
    return metrics


def _fit(config: DictConfig, dataset: Dataset, split: Split, reader: Reader, description: str) -> Pipeline:
    model = build_model(config, split.seed, Pipeline).to(reader.device).eval()
    images = [dataset.images[index] for index in split.train]
    with progress(description, len(images)) as show:
        return model.fit(reader.batches(images, dataset.labels[split.train], show, go_on=False))


def _test(
    model: Pipeline, dataset: Dataset, split: Split, reader: Reader, description: str
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    images, truth, classes = (
        [dataset.images[index] for index in split.test],
        dataset.labels[split.test],
        dataset.classes,
    )
    classifier, results = check_recognizer(model), recognize(model, images, reader, description)
    names, known = answer_names(classifier, classes), classifier.classes.tolist()
    if not results:
        raise ValueError(f"no test image can be read: {next(iter(reader.failures))}")
    rows = [
        {
            "path": images[index].name,
            "label": classes[truth[index]],
            "prediction": names[label],
            "score": round(score, 6),
        }
        for index, (label, score, _) in results.items()
    ]
    predicted, _, leanings = map(np.array, zip(*results.values(), strict=True))
    truth = truth[list(results)]
    scores = {"test_images": len(results), **score_split(truth, predicted, leanings, classes, known)}
    return scores | (score_rejection(truth, predicted, known) if classifier.rejections else {}), rows


def _show(metrics: dict[str, Any]) -> None:
    show_table([{"class": name, "recall": recall} for name, recall in metrics["recall"].items()])
    count = len(metrics["splits"])
    spread = f" ± {metrics['accuracy_std']:.1%} over {count} splits" if count > 1 else ""
    print(f"Accuracy, as the mean over classes: {metrics['accuracy']:.1%}{spread}")
    if "auc" in metrics:
        print(f"Area under the ROC curve: {metrics['auc']:.4f}")
    if "rejected" in metrics:
        print(f"Rejected, of the images of known classes: {metrics['rejected']:.1%}")
    if "strangers_rejected" in metrics:
        print(f"Rejected, of the images of other classes: {metrics['strangers_rejected']:.1%}")
    if "validation_accuracy" in metrics:
        print(f"On the validation images: {metrics['validation_accuracy']:.1%}")
