"""How a run finds and reads its images, and takes them through a model in memory that does not grow with them."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from torchfeat._runtime.policy import fusion
from torchfeat.core.checks import check_bool, check_choice, check_int
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.ranks import Ranks
from torchfeat.core.stage import Stage
from torchfeat.data import ImageBatches, read_images
from torchfeat.data.dataset import Image
from torchfeat.data.folders import summarize
from torchfeat.data.images import COLORS, ImageOnDisk, UnreadableImageError, shrunk
from torchfeat.experiments import launch, timing
from torchfeat.experiments.console import progress

T = TypeVar("T")
log = logging.getLogger("torchfeat")

LISTING = "Finding and checking files"

_AMPLE_SIDE = 512
"""An image with sides this long is too small for no stage, and too slow to try for nothing."""

_LARGE_AREA = 4_000_000


@dataclass
class Reader:
    """The settings by which a run reads images, and the files that failed only when they were decoded."""

    color: str
    max_side: int | None
    device: torch.device
    batch_size: int
    exclude: str | None
    skip_unreadable: bool
    ranks: Ranks = field(default_factory=launch.ranks)
    """The processes that share the images."""
    failures: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, config: DictConfig, model: object = None) -> "Reader":
        """Check and take the settings of a config. A saved `model` reads images as it did in training."""
        data, notes = config.data, getattr(model, "notes", {})
        max_side = notes.get("max_side") if data.max_side is None else data.max_side
        return cls(
            check_choice("data.color", notes.get("color", data.color), COLORS),
            None if max_side is None else check_int("data.max_side", max_side),
            launch.choose_device(config.device),
            check_int("data.batch_size", data.batch_size),
            data.exclude,
            check_bool("data.skip_unreadable", data.skip_unreadable),
        )

    @property
    def notes(self) -> dict[str, Any]:
        """What to save with a model, so that it gets its images alike later."""
        return {"color": self.color, "max_side": self.max_side}

    def find(self, root: object) -> list[ImageOnDisk]:
        """Check and list the images in and below a folder, or one image."""
        with timing.spent(LISTING):
            return self.shrunk(read_images(str(root), exclude=self.exclude, skip_unreadable=self.skip_unreadable))

    def shrunk(self, images: Sequence[T]) -> list[T]:
        """Return images as `data.max_side` makes them."""
        return [shrunk(image, self.max_side) for image in images] if self.max_side else list(images)

    def batches(
        self,
        images: Sequence[Image],
        labels: np.ndarray | None,
        on_progress: Callable[[int], object] | None,
        *,
        go_on: bool,
    ) -> ImageBatches:
        """Return this rank's batches of the images. With `go_on`, one that fails is noted and left out."""
        on_error = (lambda error: self.failures.setdefault(str(error))) if go_on or self.skip_unreadable else None
        return _TimedBatches(
            self.shrunk(images),
            labels,
            color=self.color,
            device=self.device,
            batch_size=self.batch_size,
            on_error=on_error,
            on_progress=on_progress,
            shard=(self.ranks.rank, self.ranks.size),
        )

    @contextmanager
    def fitting(
        self,
        model: nn.Module,
        images: Sequence[Image],
        labels: np.ndarray | None,
        description: str,
        *,
        go_on: bool = False,
    ) -> Iterator[ImageBatches]:
        """Yield the batches for a model's `fit`, while showing its progress and booking its time."""
        with progress(description, len(images)) as show, timing.fits_watched(model):
            yield self.batches(images, labels, show, go_on=go_on)

    def apply(
        self, function: Callable[[Tensor], T], images: Sequence[Image], description: str
    ) -> Iterator[tuple[list[int], T]]:
        """Yield the positions of each batch of this rank's images, and what a function makes of their pixels.

        An image that cannot be decoded is noted for `check_failures`, and left out.
        """
        with progress(description, len(images)) as show:
            for pixels, indices in self.batches(images, None, show, go_on=True):
                positions = indices.tolist()
                try:
                    with torch.no_grad():
                        result = function(pixels)
                except ValueError as error:
                    raise ValueError(f"{images[positions[0]].name}: {error}") from error
                yield positions, result

    def merged(self, results: dict[int, T]) -> dict[int, T]:
        """Return the results of all ranks in the order of their images, and learn of the others' failures."""
        parts = self.ranks.gather((results, list(self.failures)))
        self.failures = {failure: None for _, failures in parts for failure in failures}
        return dict(sorted(item for part, _ in parts for item in part.items()))

    def check_failures(self) -> None:
        """Name the images that were left out, as an error unless the user asked to skip them."""
        if self.failures and not self.skip_unreadable:
            raise UnreadableImageError(f"{summarize(list(self.failures))} (the results of all others are written)")
        for failure in self.failures:
            log.warning("skipped: %s", failure)

    def check_sizes(self, model: Pipeline, images: Sequence[Image]) -> None:
        """Run the stages that are ready on the lowest and the narrowest image, so that a misfit is named early."""
        images = self.shrunk(images)
        if not self.max_side and (large := sum(each.size[0] * each.size[1] > _LARGE_AREA for each in images)) > 9:
            log.info("%d images have over 4 megapixels; data.max_side=640 would read them smaller and faster", large)
        front = Pipeline(*itertools.takewhile(lambda stage: not isinstance(stage, Stage) or stage.is_fitted, model))
        extremes = min(images, key=lambda image: image.size[0]), min(images, key=lambda image: image.size[1])
        for size, image in {each.size: each for each in extremes if min(each.size) < _AMPLE_SIDE}.items():
            try:
                with fusion("off"), torch.no_grad():
                    front(torch.zeros(1, 1 if self.color == "gray" else 3, *size, device=self.device))
            except ValueError as error:
                raise ValueError(f"{image.name}: {error}") from error


class _TimedBatches(ImageBatches):
    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return timing.awaited("Decoding images", super().__iter__())
