"""Finding scenes that look like the part of an image that is known, by their GIST and their coarse colours."""

from collections.abc import Iterable
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.checks import check_images, check_tensor
from torchfeat.core.layout import to_float
from torchfeat.core.reshape import resize
from torchfeat.descriptors.gist import GIST
from torchfeat.filters.color import YC1C2, check_gray_or_rgb

_SIDE, _GRID, _SCENES_AT_ONCE = 192, 4, 32

_COLOR_WEIGHT = 0.7


@torch.no_grad()
def describe_scenes(collection: Iterable[Tensor]) -> Tensor:
    """Return what `complete_scene` searches, `(N, 35, 4, 4)`, so that one collection can serve many holes.

    Each of 4 x 4 cells has 32 energies of the GIST, and its mean intensity and chroma.

    Args:
        collection: Grey or RGB images `(C, H, W)` of any sizes. Each is read once, and not kept.
    """
    gist, scenes, described = GIST(_SIDE, grid=_GRID), iter(collection), []
    while some := [
        resize(as_batch(each), (_SIDE, _SIDE)).expand(1, 3, -1, -1) for each in islice(scenes, _SCENES_AT_ONCE)
    ]:
        thumbnails = torch.cat(some).float()
        colors = YC1C2()(F.adaptive_avg_pool2d(thumbnails, _GRID)) * _COLOR_WEIGHT
        energies = gist(thumbnails).unflatten(1, (-1, _GRID, _GRID)).sqrt()
        # How a cell's energy is spread over the bands says more of the kind of scene than how much there is.
        described.append(torch.cat([energies - energies.mean(1, keepdim=True) / 2, colors], 1))
    if not described:
        raise ValueError("the collection is empty; give it at least one image")
    descriptors = torch.cat(described)
    if len(bad := (~descriptors.isfinite()).nonzero()):
        raise ValueError(f"image {int(bad[0, 0])} of the collection holds NaN or infinity; leave it out")
    return descriptors


def scene_distances(image: Tensor, hole: Tensor, descriptors: Tensor) -> Tensor:
    """Return the distances `(N, 2)` to each scene and to its mirror image. A cell counts as far as it is known."""
    known = F.adaptive_avg_pool2d((~hole)[None].float(), _GRID)
    queries, weights = describe_scenes([image, image.flip(2)]), torch.stack([known, known.flip(2)]) / known.sum()
    channels = slice(None) if len(image) == 3 else slice(-2)  # A grey image says nothing of chroma.
    differences = descriptors.to(queries)[:, None, channels] - queries[:, channels]
    return (differences.square() * weights).sum((2, 3, 4)).sqrt()


def as_batch(image: Tensor) -> Tensor:
    """Check one grey or RGB image `(C, H, W)`, and return it as `(1, C, H, W)` in floating point."""
    check_tensor("scene completion", image)
    if image.ndim != 3:
        raise ValueError(f"scene completion expects each image as (C, H, W), got shape {tuple(image.shape)}; index it")
    check_images("scene completion", image[None])
    check_gray_or_rgb(image[None])
    return to_float(image[None])
