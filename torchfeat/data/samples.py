"""Data that needs no download: the photographs that scikit-image ships, crops of them, and masks for them."""

import itertools
from importlib import resources
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchfeat.data.dataset import Dataset, ImageInMemory
from torchfeat.data.images import read_image

_PHOTOGRAPHS = (
    "astronaut.png",
    "brick.png",
    "chelsea.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "ihc.png",
    "moon.png",
)
_TILE, _CROP, _CROPS_A_PART = 96, 72, 40


FACE = "astronaut.png"
SCENES = ("motorcycle_right.png", "coffee.png", "rocket.jpg", *_PHOTOGRAPHS)
"""A collection for scene completion. Its first image is another view of `motorcycle_left.png`."""


def sample_file(name: str) -> Path:
    """Return the path of one of the photographs that scikit-image ships."""
    path = Path(str(resources.files("skimage") / "data" / name))
    if not path.is_file():
        raise FileNotFoundError(f"scikit-image ships no photograph {name!r}; data.root= takes your own images")
    return path


def sample_photograph(file: str, color: str = "rgb") -> Tensor:
    """Read one of the photographs that scikit-image ships."""
    return read_image(sample_file(file), color)


def sample_template() -> Tensor:
    """Return the front wheel in `motorcycle_left.png`, in grey, to be found in `motorcycle_right.png`."""
    return sample_photograph("motorcycle_left.png", "gray")[:, 280:460, 510:690]


def sample_skin(size: tuple[int, int]) -> Tensor:
    """Return a mask of the forehead and the cheeks in `FACE`, read at this size."""
    return _boxes(size, (0.39, 0.14, 0.48, 0.175), (0.365, 0.22, 0.405, 0.255), (0.47, 0.23, 0.51, 0.26))


def sample_hole(size: tuple[int, int]) -> Tensor:
    """Return a hole in the middle of an image of this size."""
    return _boxes(size, (0.4, 0.3, 0.65, 0.62))


def _boxes(size: tuple[int, int], *boxes: tuple[float, float, float, float]) -> Tensor:
    """Mark boxes that are given as left, top, right and bottom, in shares of the sides."""
    mask, (height, width) = torch.zeros(size, dtype=torch.bool), size
    for left, top, right, bottom in boxes:
        mask[round(top * height) : round(bottom * height), round(left * width) : round(right * width)] = True
    return mask


def sample_crops() -> Dataset:
    """Return crops labelled by their photograph, the same each time.

    Each photograph is a checkerboard of tiles. Training crops lie inside the black tiles and test crops inside the
    white, so no pixel is on both sides.
    """
    random = np.random.default_rng(0)
    images, names, parts = [], [], []
    for file in _PHOTOGRAPHS:
        name, pixels = file.partition(".")[0], sample_photograph(file)
        tiles = list(itertools.product(range(pixels.shape[1] // _TILE), range(pixels.shape[2] // _TILE)))
        for shade, part in enumerate(("train", "test")):
            own = itertools.cycle([tile for tile in tiles if sum(tile) % 2 == shade])
            for tile in itertools.islice(own, _CROPS_A_PART):
                top, left = np.array(tile) * _TILE + random.integers(0, _TILE - _CROP + 1, 2)
                crop = pixels[:, top : top + _CROP, left : left + _CROP]
                images.append(ImageInMemory(f"{part}/{name}/{top}_{left}", crop))
                names.append(name)
                parts.append(part)
    return Dataset.of(images, names, parts)
