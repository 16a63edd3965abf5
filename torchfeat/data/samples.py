"""A small data set that needs no download: crops of the photographs that scikit-image ships."""

import itertools
from importlib import resources

import numpy as np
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


def sample_photograph(file: str, color: str = "rgb") -> Tensor:
    """Read one of the photographs that scikit-image ships."""
    return read_image(str(resources.files("skimage") / "data" / file), color)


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
