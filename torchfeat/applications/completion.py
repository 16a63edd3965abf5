"""Scene completion (Hays and Efros 2007): fill a hole from photographs of similar scenes.

The scenes that are nearest by their GIST outside the hole are each aligned on a band of pixels around it. A seam is
cut through that band, and the scene is blended in along it. What the hole holds has no influence on the result.

Departures from the paper: mirrored scenes are searched too, colours are compared as RGB, and the search and the seam
work on a copy of at most 256 pixels a side. The blend is at full size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.applications.alignment import align, appearance, placed
from torchfeat.applications.poisson import blend, membrane
from torchfeat.applications.seams import cheapest_region
from torchfeat.applications.similar import as_batch, describe_scenes, scene_distances
from torchfeat.core.checks import check_float, check_int, check_tensor
from torchfeat.core.numerics import no_autocast
from torchfeat.core.reshape import resize
from torchfeat.filters.color import to_gray
from torchfeat.filters.derivatives import GaussianDerivatives
from torchfeat.filters.distance import DistanceTransform

_SIDE = 256

_SCENE_WEIGHT = 5.0
"""Of the distance between scenes, against the error of their alignment."""

_REMOVAL_COST = 0.02
"""What a seam pays for each pixel at the band's outer edge, so that it gives up no more of the image than it must."""


class Completions(NamedTuple):
    """The K best ways to fill a hole, the best first, each from another scene."""

    images: Tensor
    """`(K, C, H, W)`, in the type of the image."""
    regions: Tensor
    """`(K, H, W)`: the hole and what the seam adds to it. All other pixels are those of the image, bit for bit."""
    sources: Tensor
    """`(K,)`: positions in the collection."""
    costs: Tensor
    """`(K,)`: how unlike the scenes and the hole's surroundings are."""
    hole: Tensor
    """`(H, W)`."""


@torch.no_grad()
def complete_scene(
    image: Tensor,
    hole: Tensor,
    collection: Sequence[Tensor] | Tensor,
    count: int = 3,
    *,
    candidates: int = 40,
    margin: float = 0.08,
    descriptors: Tensor | None = None,
) -> Completions:
    """Fill a hole in an image from a collection of scenes.

    Args:
        image: Grey or RGB, `(C, H, W)`.
        hole: `(H, W)` or `(1, H, W)`, not 0 where the image is to be replaced.
        collection: Grey or RGB images `(C, h, w)` of any sizes. It may read them as they are indexed.
        count: The most results.
        candidates: How many of the nearest scenes to align.
        margin: The width of the band around the hole, as a share of the image's longer side.
        descriptors: `describe_scenes(collection)`, if that is at hand.

    Example:
        >>> scenes, hole = torch.rand(5, 3, 32, 32), torch.zeros(32, 32, dtype=torch.bool)
        >>> hole[10:20, 10:20] = True
        >>> torchfeat.applications.complete_scene(scenes[3] * ~hole, hole, scenes, 1).sources
        tensor([3])
    """
    pixels = as_batch(image)[0]
    hole = check_hole(hole, pixels.shape[1:]).to(pixels.device)
    if not (pixels.isfinite() | hole).all():
        raise ValueError("the image holds NaN or infinity outside the hole; add those pixels to the mask")
    count, candidates = check_int("count", count), max(check_int("candidates", candidates), count)
    check_float("margin", margin, high=1)
    descriptors = describe_scenes(collection) if descriptors is None else descriptors
    if len(descriptors) != len(collection):
        raise ValueError(
            f"expected descriptors of {len(collection)} scenes, got {len(descriptors)}; describe them anew"
        )

    with no_autocast(pixels.device):
        small, distances = _shrunk(pixels, hole, margin)
        looks, covered = appearance(small), distances <= 1
        context = (1.25 - distances) * (covered & (distances > 0))  # What touches the hole counts most.
        unlikeness, is_mirrored = scene_distances(small, distances == 0, descriptors).min(1)

        def scene(index: int) -> Tensor:
            batch = as_batch(collection[index]).to(pixels)
            batch = batch.flip(3) if is_mirrored[index] else batch
            return to_gray(batch)[0] if len(pixels) == 1 else batch[0].expand(3, -1, -1)

        ranked = []
        for index in unlikeness.argsort(stable=True)[:candidates].tolist():
            placement = align(looks, context, covered, scene(index))
            ranked.append((placement.error + _SCENE_WEIGHT * float(unlikeness[index]), index, placement))
        costs, sources, placements = zip(*sorted(ranked)[:count], strict=True)

        images, regions = [], []
        for source, placement in zip(map(scene, sources), placements, strict=True):
            seam = _seam(small, placed(source, placement, small.shape[1:]), distances)
            region = hole | (resize(seam[None, None].float(), (len(hole), hole.shape[1]))[0, 0] > 0.5)
            blended = blend(pixels, placed(source, placement, hole.shape), region)
            images.append(_pasted(image, blended, region))
            regions.append(region)
    found = torch.tensor(sources, device=hole.device), torch.tensor(costs, device=hole.device)
    return Completions(torch.stack(images), torch.stack(regions), *found, hole)


def check_hole(hole: Tensor, size: Sequence[int]) -> Tensor:
    """Return a mask as booleans `(H, W)`, if it has this size and marks some pixels but not all."""
    check_tensor("complete_scene", hole)
    height, width = size
    if hole.shape not in ((height, width), (1, height, width)):
        raise ValueError(
            f"the mask must have the image's size, {height} x {width}, got shape {tuple(hole.shape)}; "
            "draw it on a copy of the image"
        )
    hole = hole.bool().reshape(height, width)
    if hole.all() or not hole.any():
        raise ValueError(
            f"the mask covers {'the whole' if hole.any() else 'none of the'} image; "
            "make it nonzero (white) in the hole, and 0 (black) around it"
        )
    return hole


def _shrunk(pixels: Tensor, hole: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Return a small copy with a smooth patch over the hole, and each pixel's distance to the hole, in margins."""
    height, width = (max(1, round(side * min(1, _SIDE / max(hole.shape)))) for side in hole.shape)
    touched = resize(hole[None, None].float(), (height, width))[0, 0] > 0
    if touched.all():
        raise ValueError("the mask leaves too little of the image to compare with other scenes; make the hole smaller")
    small = membrane(resize(pixels.masked_fill(hole, 0)[None], (height, width))[0], touched)
    return small, DistanceTransform()(touched[None, None])[0, 0] / max(2, margin * max(height, width))


def _seam(image: Tensor, scene: Tensor, distances: Tensor) -> Tensor:
    """Cut where the difference of the two images is smooth, since that is what the blend can hide."""
    slopes = GaussianDerivatives("magnitude", 1.0, color="separate")((image - scene)[None])[0].mean(0)
    outside = distances > 1 if (distances > 1).any() else distances == distances.max()
    return cheapest_region(slopes + _REMOVAL_COST * distances.clamp(max=1) ** 3, distances == 0, outside)


def _pasted(image: Tensor, blended: Tensor, region: Tensor) -> Tensor:
    """Put the region into a copy of the image, in its type, and within [0, 1] unless the rest of it is not."""
    if image.is_floating_point():
        known = image[:, ~region]
        blended = blended.clamp(min(0, float(known.min())), max(1, float(known.max())))
    else:
        blended = (blended.clamp(0, 1) * torch.iinfo(image.dtype).max).round()
    return torch.where(region, blended, image.to(blended.dtype)).to(image.dtype)  # torch 2.11 has none for uint16.
