"""A list of labelled images, wherever they are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torchfeat.filters.color import to_gray


class Image(Protocol):
    """An image whose name and size are known before it is read."""

    @property
    def name(self) -> str:
        """What result files call it."""

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""

    def read(self, color: str) -> Tensor:
        """Return the pixels `(C, H, W)` in `"gray"` or `"rgb"`."""


class ImageInMemory(NamedTuple):
    """Grey or RGB pixels `(C, H, W)` with a name."""

    name: str
    pixels: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[2]

    def read(self, color: str) -> Tensor:
        if color == "rgb":
            return self.pixels.expand(3, -1, -1)
        return self.pixels if len(self.pixels) == 1 else to_gray(self.pixels[None])[0]


@dataclass(frozen=True)
class Dataset:
    """Images with their labels, which index `classes`, and the part that the data itself gives each."""

    images: Sequence[Image]
    labels: np.ndarray
    classes: Sequence[str]
    parts: np.ndarray
    """`"train"`, `"validation"` or `"test"`. Data that comes unsplit is all `"train"`."""

    @classmethod
    def of(cls, images: Sequence[Image], names: Sequence[str], parts: Sequence[str]) -> "Dataset":
        """Build a data set from each image's class name and part. Classes are numbered in alphabetical order."""
        index = {name: label for label, name in enumerate(sorted(set(names)))}
        return cls(images, np.array([index[name] for name in names]), list(index), np.array(parts))
