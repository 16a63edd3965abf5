"""Good and defective images for visual inspection: from the folders of MVTec AD, or scratches drawn on textures."""

import logging
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchfeat.data.dataset import Image, ImageInMemory
from torchfeat.data.folders import read_images
from torchfeat.data.samples import sample_photograph

log = logging.getLogger("torchfeat")

GOOD = "good"

_LAYOUT = "train/good/*.png, test/good/*.png, test/<defect>/*.png and ground_truth/<defect>/*_mask.png"
_TEXTURES = ("brick", "grass", "gravel")
_SIDE = 64


class Specimen(NamedTuple):
    """A test image, `"good"` or the name of its defect, and any mask, which is not black on the defect."""

    image: Image
    kind: str
    mask: Image | None = None


class InspectionData(NamedTuple):
    """Good images to fit on, and images to test on."""

    good: Sequence[Image]
    tests: Sequence[Specimen]


def read_mvtec(root: Path, *, skip_unreadable: bool = False) -> InspectionData:
    """Read one category in the layout of MVTec AD. Masks are optional, and so is the whole of `test`."""
    good, tests, masks, others = [], [], {}, []
    for image in read_images(root, skip_unreadable=skip_unreadable):
        part, _, below = image.name.partition("/")
        kind = below.partition("/")[0] if "/" in below else ""
        if part.lower() == "train" and kind.lower() in (GOOD, ""):
            good.append(image)
        elif part.lower() == "test" and kind:
            tests.append(Specimen(image, GOOD if kind.lower() == GOOD else kind))
        elif part.lower() == "ground_truth":
            masks[_stem(image)] = image
        else:
            others.append(image.name)
    if not good:
        raise ValueError(f"{root} has no images in train/good; it must be one category, laid out as {_LAYOUT}")
    if others:
        log.warning("passed over %d images outside %s, such as %r", len(others), _LAYOUT, others[0])
    tests = [each._replace(mask=masks.get(f"{_stem(each.image)}_mask", masks.get(_stem(each.image)))) for each in tests]
    for shown, _, mask in tests:
        if mask and mask.size != shown.size:
            raise ValueError(f"{mask.name} is {_size(mask)} pixels, but {shown.name} is {_size(shown)}")
    return InspectionData(good, tests)


def scratched_textures(texture: str = "brick", seed: int = 0) -> InspectionData:
    """Return crops from the top half of a sample photograph, and crops from the bottom, of which half are scratched.

    A scratch is a bent line 20 to 40 pixels long and about 1.5 wide, lighter or darker by 0.2 to 0.4.
    """
    if texture not in _TEXTURES:
        raise ValueError(f"the texture must be one of {', '.join(_TEXTURES)}, got {texture!r}")
    random, halves = np.random.default_rng(seed), sample_photograph(f"{texture}.png", "gray").chunk(2, 1)

    def crop(half: Tensor) -> Tensor:
        top, left = random.integers(0, np.subtract(half.shape[1:], _SIDE - 1))
        return half[:, top : top + _SIDE, left : left + _SIDE]

    good = [ImageInMemory(f"train/good/{number}", crop(halves[0])) for number in range(100)]
    tests = [Specimen(ImageInMemory(f"test/good/{number}", crop(halves[1])), GOOD) for number in range(50)]
    for number in range(50):
        cover, change = _scratch(random), random.uniform(0.2, 0.4) * random.choice([-1, 1])
        image = ImageInMemory(f"test/scratch/{number}", (crop(halves[1]) + change * cover).clamp(0, 1))
        tests.append(Specimen(image, "scratch", ImageInMemory(f"ground_truth/scratch/{number}", (cover > 0.5).float())))
    return InspectionData(good, tests)


def _scratch(random: np.random.Generator) -> Tensor:
    """Return how much of each pixel `(1, H, W)` a random arc covers."""
    along = np.linspace(-0.5, 0.5, 120)
    middle = complex(*random.uniform(0.3 * _SIDE, 0.7 * _SIDE, 2))
    arc = (along + 1j * random.uniform(-0.5, 0.5) * along**2) * random.uniform(20, 40)
    points = middle + arc * np.exp(1j * random.uniform(0, np.pi))
    y, x = np.indices((_SIDE, _SIDE))
    distances = np.abs((x + 1j * y)[..., None] - points).min(2)
    return torch.from_numpy((1.25 - distances).clip(0, 1)).float()[None]


def _stem(image: Image) -> str:
    """Return the name below the top folder, without its ending, in lower case."""
    return posixpath.splitext(image.name.partition("/")[2])[0].lower()


def _size(image: Image) -> str:
    return f"{image.size[1]} x {image.size[0]}"
