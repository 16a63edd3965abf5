"""A list of labelled images, wherever they are kept."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torchfeat.filters.color import to_gray

PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAMED_PARTS = {**PARTS, "model": "train", "query": "test"}
"""What a pattern or a table may call a part. As the names of folders, these two are more likely something else."""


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


class Record(NamedTuple):
    """What a folder, a file's name or a row of a table says of an image."""

    image: Image
    label: str
    part: str = "train"
    pose: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, image: Image, fields: Mapping[str, str | None], place: str) -> "Record":
        """Check the texts named `label`, `part`, and `pose` or `pose_*`. An error says that they are from `place`."""
        label, part = fields.get("label", "object"), fields.get("part") or "train"
        if not label:
            raise ValueError(f"{place} gives no label")
        if part.lower() not in _NAMED_PARTS:
            raise ValueError(f"{place} gives the part {part!r}, which is none of {list(_NAMED_PARTS)}")
        pose = tuple((name, parse_number(text or "", name, place)) for name, text in fields.items() if is_pose(name))
        return cls(image, label, _NAMED_PARTS[part.lower()], pose)


def is_pose(name: str) -> bool:
    """Tell whether a group of a pattern, or a column of a table, is a parameter of the pose."""
    return name == "pose" or name.startswith("pose_")


def parse_number(text: str, name: str, place: str) -> float:
    """Return a number as a spreadsheet writes it. An error says that it is the `name` that `place` gives."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{place} gives the {name} {text!r}, whose comma may mark decimals or thousands; use a point")
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("°"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{place} gives the {name} {text!r}, which is not a number")
    return number


@dataclass(frozen=True)
class Dataset:
    """Images with their labels, which index `classes`, and the part that the data itself gives each."""

    images: Sequence[Image]
    labels: np.ndarray
    classes: Sequence[str]
    parts: np.ndarray
    """`"train"`, `"validation"` or `"test"`. Data that comes unsplit is all `"train"`."""
    poses: np.ndarray | None = None
    """`(N, P)`, if the data gives them."""
    pose_names: Sequence[str] = ()

    @classmethod
    def of(cls, images: Sequence[Image], names: Sequence[str], parts: Sequence[str]) -> "Dataset":
        """Build a data set from each image's class name and part. Classes are numbered in alphabetical order."""
        index = {name: label for label, name in enumerate(sorted(set(names)))}
        return cls(images, np.array([index[name] for name in names]), list(index), np.array(parts))

    @classmethod
    def of_records(cls, records: Sequence[Record]) -> "Dataset":
        """Build a data set in which, if there is no test part, the validation part takes its place."""
        images, names, parts, poses = zip(*records, strict=True)
        if "test" not in parts:
            parts = tuple("test" if part == "validation" else part for part in parts)
        dataset = cls.of(images, names, parts)
        if not poses[0]:
            return dataset
        values = np.array([[value for _, value in pose] for pose in poses])
        return replace(dataset, poses=values, pose_names=[name for name, _ in poses[0]])
