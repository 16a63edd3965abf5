"""MNIST digits, from the original IDX files or from rows of 784 pixels and a label."""

import gzip
from pathlib import Path

import numpy as np
import torch

from torchfeat.data.dataset import Dataset, ImageInMemory

_SIDE, _TRAINING_DIGITS = 28, 5000


def read_mnist(root: Path) -> Dataset:
    """Read the test digits `t10k-*`, and to train on a `*.csv.gz` file, or else the first 5,000 of `train-*`."""
    try:
        if table := next(root.glob("*.csv.gz"), None):
            rows = np.loadtxt(table, np.uint8, delimiter=",", ndmin=2)
            train = rows[:, :-1].reshape(len(rows), 1, _SIDE, _SIDE), rows[:, -1]
        else:
            pixels, labels = _read_idx(root, "train")
            train = pixels[:_TRAINING_DIGITS], labels[:_TRAINING_DIGITS]
        test = _read_idx(root, "t10k")
        if max(train[1].max(), test[1].max()) > 9 or len(set(train[1])) < 2:
            raise ValueError("the labels are not digits; in a table they must come last")
    except (EOFError, ValueError, gzip.BadGzipFile) as error:
        raise ValueError(f"{root} does not hold MNIST as expected: {error}") from error
    images: list[ImageInMemory] = []
    names: list[str] = []
    parts: list[str] = []
    for part, (pixels, labels) in (("train", train), ("test", test)):
        images += [ImageInMemory(f"{part}/{index}", each) for index, each in enumerate(torch.tensor(pixels))]
        names += map(str, labels)
        parts += [part] * len(labels)
    return Dataset.of(images, names, parts)


def _read_idx(root: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = (
        np.frombuffer(gzip.decompress((root / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return pixels.reshape(len(labels), 1, _SIDE, _SIDE), labels
