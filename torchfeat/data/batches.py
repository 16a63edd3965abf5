"""Batches of images of one size, decoded by a pool of threads, ahead of their use."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from torchfeat._runtime.policy import reading, usable_cores
from torchfeat.core.checks import check_choice, check_int
from torchfeat.data.dataset import Image
from torchfeat.data.images import COLORS, UnreadableImageError, shrunk

T = TypeVar("T")

_PIXELS_A_CORE, _PIXELS_A_GPU, _PIXELS_A_ROUND, _MOST_THREADS = 1 << 19, 1 << 24, 1 << 25, 16
_EXCERPT_IMAGES, _EXCERPT_SIDE = 32, 256


class ImageBatches:
    """A re-iterable of `(images, labels)` on a device. Images are grouped by size, and never padded or resized.

    Args:
        images: Such as `read_images` gives.
        labels: One for each image. They default to the images' positions, from which their order can be restored.
        color: `"gray"` or `"rgb"`.
        device: Copies to a GPU come from pinned memory, and do not block.
        batch_size: The most images in a batch. Large images come in smaller batches.
        on_error: Gets the error of each image that cannot be decoded, which is then left out. The default raises it.
        on_progress: Gets the number of images done, after each batch of a pass.
        shard: (index, count) gives only every count-th image, from that one on, as the share of one rank.
    """

    def __init__(
        self,
        images: Sequence[Image],
        labels: Sequence[int] | np.ndarray | Tensor | None = None,
        *,
        color: str = "rgb",
        device: torch.device | str = "cpu",
        batch_size: int = 256,
        on_error: Callable[[UnreadableImageError], object] | None = None,
        on_progress: Callable[[int], object] | None = None,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        self.dataset = images
        self._labels = torch.arange(len(images)) if labels is None else torch.as_tensor(labels)
        if len(self._labels) != len(images):
            raise ValueError(f"expected one label for each of {len(images)} images, got {len(self._labels)}")
        self._color, self._device = check_choice("color", color, COLORS), torch.device(device)
        self._on_error, self._on_progress = on_error, on_progress
        by_size = defaultdict(list)
        self._shards = check_int("the count of shards", shard[1])
        for index in range(check_int("the index of a shard", shard[0], 0, self._shards - 1), len(images), self._shards):
            by_size[images[index].size].append(index)
        pixels = (
            _PIXELS_A_CORE * min(torch.get_num_threads(), _MOST_THREADS)
            if self._device.type == "cpu"
            else _PIXELS_A_GPU
        )
        self._area = sum(math.prod(size) * len(indices) for size, indices in by_size.items())
        self._plan: list[list[int]] = []
        for (height, width), indices in by_size.items():
            length = min(check_int("batch_size", batch_size), max(1, pixels // (height * width)))
            self._plan += [indices[start : start + length] for start in range(0, len(indices), length)]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        cores = usable_cores()
        # Where torch has every core, a decoder that takes one stalls the rest. Taking turns is a quarter faster.
        overlap = self._device.type != "cpu" or torch.get_num_threads() < cores
        pool, done = ThreadPoolExecutor(threads := min(cores, _MOST_THREADS)), 0
        rounds = (pool.map(self._load, batches) for batches in self._rounds(threads))
        try:
            decoded = itertools.chain.from_iterable(_one_ahead(rounds) if overlap else map(list, rounds))
            batches = itertools.chain.from_iterable(decoded)
            for pixels, labels in reading(batches, self._area, lambda batch: batch[0][:, 0].numel()):
                yield pixels.to(self._device, non_blocking=True), labels
                done += len(labels)
                if self._on_progress:
                    self._on_progress(min(done * self._shards, len(self.dataset)))
        finally:
            pool.shutdown(cancel_futures=True)

    def excerpt(self) -> "ImageBatches":
        """Return batches of a few of the images, from all over the list and in a small size."""
        step = max(1, len(self.dataset) // _EXCERPT_IMAGES)
        images = [shrunk(self.dataset[index], _EXCERPT_SIDE) for index in range(0, len(self.dataset), step)]
        return ImageBatches(images, self._labels[::step], color=self._color, device=self._device, on_error=lambda _: 0)

    def _rounds(self, threads: int) -> Iterator[list[list[int]]]:
        """Yield the batches to decode at once: one or more for each thread, and so many that all end together."""
        batches: list[list[int]] = []
        pixels = 0
        for batch in self._plan:
            batches.append(batch)
            pixels += len(batch) * math.prod(self.dataset[batch[0]].size)
            if len(batches) >= threads and pixels >= _PIXELS_A_ROUND:
                yield batches
                batches, pixels = [], 0
        if batches:
            yield batches

    def _load(self, indices: list[int]) -> list[tuple[Tensor, Tensor]]:
        """Decode images into a batch for each depth, and each size in case a header misled."""
        alike: defaultdict[object, dict[int, np.ndarray]] = defaultdict(dict)
        for index in indices:
            try:
                pixels = self.dataset[index].read(self._color).numpy()
            except UnreadableImageError as error:
                if self._on_error is None:
                    raise
                self._on_error(error)
            else:
                alike[pixels.dtype, pixels.shape][index] = pixels
        # Stacked by NumPy, since torch would start a second team of threads from this one.
        batches = [(torch.from_numpy(np.stack([*group.values()])), self._labels[[*group]]) for group in alike.values()]
        return [(pixels.pin_memory() if self._device.type == "cuda" else pixels, labels) for pixels, labels in batches]


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield each item only once the next has been made."""
    current = next(items, None)
    while current is not None:
        upcoming = next(items, None)
        yield current
        current = upcoming
