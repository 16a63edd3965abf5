"""Data sets as torchvision keeps them: MNIST, CIFAR-10, Caltech-101 and DTD."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from torchfeat.core.checks import check_bool, check_choice, check_int
from torchfeat.data.dataset import Dataset, ImageInMemory, Record
from torchfeat.data.folders import read_classes, read_images

_FOLDERS = {
    "mnist": "MNIST/raw",
    "cifar10": "cifar-10-batches-py",
    "caltech101": "caltech101/101_ObjectCategories",
    "dtd": "dtd/dtd/images",
}


def read_published(
    name: str, root: Path, *, download: bool = False, partition: int = 1, skip_unreadable: bool = False
) -> Dataset:
    """Read a data set with its published parts. Caltech-101 has none, and its background folder is not a class.

    Args:
        name: `"mnist"`, `"cifar10"`, `"caltech101"` or `"dtd"`.
        root: The folder that torchvision's class of that name takes.
        download: Let torchvision fetch the files if they are missing.
        partition: Which of DTD's ten divisions into training, validation and test images to use.
        skip_unreadable: Warn of an image that cannot be read, and go on.
    """
    folder = root / _FOLDERS[check_choice("data.name", name, _FOLDERS)]
    if not check_bool("data.download", download) and not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}; data.download=true lets torchvision fetch it")
    from torchvision import datasets

    try:
        if name == "caltech101":
            datasets.Caltech101(root, download=download)
            return read_classes(folder, exclude="^BACKGROUND_Google/", skip_unreadable=skip_unreadable)
        if name == "dtd":
            options = {"partition": check_int("data.partition", partition, high=10), "download": download}
            parts = {part: datasets.DTD(root, part, **options, loader=Path) for part in ("train", "val", "test")}
            return Dataset.of_records(list(_listed(parts, folder, skip_unreadable)))
        kind = datasets.MNIST if name == "mnist" else datasets.CIFAR10
        parts = {part: kind(root, part == "train", download=download) for part in ("train", "test")}
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"torchvision cannot read {folder}: {str(error).partition('. You can')[0]}") from error
    return Dataset.of_records([record for part, each in parts.items() for record in _in_memory(each, part)])


def _in_memory(data: Any, part: str) -> Iterator[Record]:
    pixels = torch.as_tensor(data.data).reshape(*data.data.shape[:3], -1).movedim(3, 1)
    names = [re.sub(" - .*", "", name) for name in data.classes]  # MNIST's are like "7 - seven".
    for index, (image, label) in enumerate(zip(pixels, torch.as_tensor(data.targets).tolist(), strict=True)):
        yield Record(ImageInMemory(f"{part}/{index}", image), names[label], part)


def _listed(parts: dict[str, Any], folder: Path, skip_unreadable: bool) -> Iterator[Record]:
    images = {image.path: image for image in read_images(folder, skip_unreadable=skip_unreadable)}
    for part, data in parts.items():
        for path, label in data:
            if path in images:
                yield Record.of(images[path], {"label": data.classes[label], "part": part}, str(folder))
            elif not skip_unreadable:
                raise FileNotFoundError(f"{path} is listed as an image of the part {part}, but it is missing")
