"""Training the parameters of a fitted pipeline by gradient descent.

The features train under a linear SVM with its own loss, since nearest neighbours and kernel machines hold features of
their training images, which would go stale. The pipeline's classifier is then fitted on the new features.
"""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from omegaconf import DictConfig
from torch import nn

from torchfeat._runtime.policy import paced
from torchfeat.classifiers.svm import SVM
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.stage import learns
from torchfeat.data.dataset import Image
from torchfeat.experiments import timing
from torchfeat.experiments.console import progress
from torchfeat.experiments.reading import Reader

log = logging.getLogger("torchfeat")


def check_finetuning(model: Pipeline, settings: DictConfig) -> None:
    """Name any mistake in the settings before the work."""
    check_float("finetune.rate", settings.rate, high=1)
    check_int("finetune.batch_size", settings.batch_size)
    if not check_int("finetune.epochs", settings.epochs, low=0):
        return
    if not isinstance(model[-1], Classifier):
        raise TypeError(f"fine-tuning needs classes, but the pipeline ends in a {type(model[-1]).__name__}")
    if not _trained(model[:-1]):
        raise ValueError("nothing before the classifier is trainable; add a setting such as +codebook.trainable=true")


@timing.spent("Fine-tuning: gradients and steps")
def finetune(
    model: Pipeline, images: Sequence[Image], labels: np.ndarray, reader: Reader, settings: DictConfig, seed: int
) -> None:
    """Train in place. Over ranks, each step is the one that one process takes."""
    features, head = model[:-1], SVM(trainable=True).to(reader.device)
    trained = Pipeline(features=features, head=head)
    with reader.fitting(trained, images, labels, "Fitting a linear SVM") as batches:
        trained.fit(batches, keep="features", distributed=reader.ranks)
    # Fitted tensors differ in scale by orders of magnitude, so each moves by a share of its own size.
    parameters = _trained(trained)
    sizes = [each.square().mean().sqrt().item() or 1e-3 for each in parameters]
    optimizer = torch.optim.Adam(
        [{"params": each, "lr": settings.rate * size} for each, size in zip(parameters, sizes, strict=True)]
    )
    steps = math.ceil(len(images) / settings.batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs * steps)
    random = np.random.default_rng(seed)
    for epoch in paced(range(settings.epochs), settings.epochs, lambda _: 1):
        total = torch.zeros((), device=reader.device)
        with progress(f"Epoch {epoch + 1}", steps) as show:
            batches_of_epoch = np.array_split(random.permutation(len(images)), steps)
            for step, chosen in enumerate(paced(batches_of_epoch, len(images), len), 1):
                optimizer.zero_grad()
                for pixels, truth in reader.batches([images[i] for i in chosen], labels[chosen], None, go_on=False):
                    loss = _squared_hinge(trained(pixels), truth.to(reader.device)[:, None] == head.classes)
                    (loss / len(chosen)).backward()
                    total += loss.detach()
                if not any(reader.ranks.gather(any(each.grad is not None for each in _trained(features)))):
                    raise ValueError(
                        "no gradient reaches the trainable stages; use a soft encoder, such as encoder=soft"
                    )
                for each in parameters:
                    each.grad = reader.ranks.total(torch.zeros_like(each) if each.grad is None else each.grad)
                optimizer.step()
                schedule.step()
                show(step)
        mean = reader.ranks.total(total).item() / len(images)
        if not math.isfinite(mean):
            raise ValueError(f"fine-tuning diverged in epoch {epoch + 1}; lower finetune.rate")
        log.info("Epoch %d of %d: loss %.4f", epoch + 1, settings.epochs, mean)
    with reader.fitting(model, images, labels, "Fitting the classifier again") as batches:
        kept = [name for name, stage in features.named_children() if learns(stage)]
        model.fit(batches, keep=kept, distributed=reader.ranks)


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [each for each in module.parameters() if each.requires_grad]


def _squared_hinge(scores: torch.Tensor, is_own: torch.Tensor) -> torch.Tensor:
    return (1 - scores.where(is_own, -scores)).relu().square().sum()
