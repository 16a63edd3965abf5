"""Binary segmentation: Otsu's threshold, 8-connected components, and the moments of each.

The threshold and the components are kornia's, which is imported at the first call.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_images, check_int
from torchfeat.core.numerics import no_autocast, reduce_by
from torchfeat.descriptors.moments import Moments
from torchfeat.filters.color import to_gray

_BINS = 4096
"""They span an image's own range. With only 256, rounding to them moves the threshold of bytes off OpenCV's."""

_SHADING_ROUNDS, _SHADING_SAMPLES = 4, 128


class Regions(NamedTuple):
    """The N connected regions of one image, numbered in the order in which rows of pixels meet them."""

    labels: Tensor
    """`(H, W)`: 0 for the background, and 1 to N."""
    areas: Tensor
    """`(N,)`, in pixels."""
    centroids: Tensor
    """`(N, 2)`: column and row, from 0."""
    boxes: Tensor
    """`(N, 4)`: left, top, right and bottom, where pixel i spans i to i + 1."""
    angles: Tensor
    """`(N,)`: the direction of the long axis in radians, clockwise on the screen from +x, within a quarter turn."""
    hu: Tensor
    """`(N, 7)`. `Moments.of_regions` gives the other kinds from the labels."""


@torch.no_grad()
def segment_binary(images: Tensor, objects: str = "auto", *, flatten: bool = False, min_area: int = 1) -> list[Regions]:
    """Separate objects from a plain background in each of `(B, C, H, W)`, and describe them. A flat image has none.

    Args:
        images: Grey or RGB.
        objects: Whether they are `"bright"` or `"dark"`. `"auto"` takes the side that has less of the image's border.
        flatten: Let the threshold follow uneven light, between smooth surfaces fitted to the objects and background.
        min_area: Regions of fewer pixels become background.

    Example:
        >>> image = torch.zeros(1, 1, 8, 8)
        >>> image[..., 1:3, 1:4] = image[..., 5, 5] = 1
        >>> torchfeat.applications.segment_binary(image)[0].areas
        tensor([6, 1])
    """
    check_images("segment_binary", images)
    check_choice("objects", objects, ("auto", "bright", "dark"))
    check_bool("flatten", flatten)
    check_int("min_area", min_area)
    gray = to_gray(images)[:, 0]
    if not gray.isfinite().all():
        raise ValueError("segment_binary needs finite pixels, but they hold NaN or infinity; replace those")
    with no_autocast(images.device):
        return [_described(_components(_foreground(each, objects, flatten), min_area)) for each in gray]


def _foreground(gray: Tensor, objects: str, flatten: bool) -> Tensor:
    if objects == "auto":
        bright = _above_threshold(gray)
        border = torch.cat([bright[0], bright[-1], bright[:, 0], bright[:, -1]])
        objects = "dark" if border.float().mean() > 0.5 else "bright"
    gray = gray if objects == "bright" else -gray
    mask = _above_threshold(gray)
    if not flatten:
        return mask
    # The objects' surface comes in last, since it would hold on to any background that was first taken for them.
    for _ in range(_SHADING_ROUNDS):
        mask = _above_threshold(gray - _shading(gray, ~mask))
    return _above_threshold(gray - (_shading(gray, mask) + _shading(gray, ~mask)) / 2) if mask.any() else mask


def _above_threshold(gray: Tensor) -> Tensor:
    from kornia.filters import otsu_threshold

    return otsu_threshold(gray, _BINS, return_mask=True)[0]


def _shading(gray: Tensor, mask: Tensor) -> Tensor:
    """Return the quadratic surface that best fits the pixels of a mask, kept within their range."""
    across, down = (
        torch.linspace(-1, 1, side, dtype=torch.float64, device=gray.device)[:, None] ** torch.arange(3).to(gray.device)
        for side in gray.shape[::-1]
    )
    rows, columns = mask.nonzero()[:: max(1, int(mask.sum()) // _SHADING_SAMPLES**2) | 1].unbind(1)
    is_quadratic = torch.ones(3, 3, device=gray.device).triu().flip(1)
    terms, values = (down[rows, :, None] * across[columns, None] * is_quadratic).flatten(1), gray[rows, columns]
    weights = torch.linalg.pinv(terms.T @ terms, hermitian=True) @ (terms.T @ values.double())
    return (down @ weights.view(3, 3) @ across.T).to(gray.dtype).clamp(values.min(), values.max())


def _components(mask: Tensor, min_area: int) -> Tensor:
    from kornia.contrib import connected_components_union_find

    _, regions, areas = connected_components_union_find(mask[None])[0, mask].unique(
        return_inverse=True, return_counts=True
    )
    # kornia's numbers have gaps, and follow blocks of 2 x 2 pixels.
    firsts = -reduce_by(-torch.arange(len(regions), device=mask.device), regions, len(areas), "max", -len(regions))
    order, is_kept = firsts.argsort(), areas >= min_area
    numbers = torch.empty_like(order).scatter_(0, order, is_kept[order].cumsum(0)) * is_kept
    return torch.zeros_like(mask, dtype=torch.int64).masked_scatter_(mask, numbers[regions])


def _described(labels: Tensor) -> Regions:
    places = labels.nonzero().flip(1)
    regions, count = labels[labels > 0] - 1, int(labels.max())
    areas, sides = regions.bincount(minlength=count), torch.cat([-places, places + 1], 1)
    boxes = reduce_by(sides, regions, count, "max", -max(labels.shape)).abs()
    centroids = (reduce_by(places, regions, count).double() / areas[:, None]).float()
    xx, xy, yy = Moments("central").of_regions(labels)[:, :3].unbind(1)
    return Regions(labels, areas, centroids, boxes, (2 * xy).atan2(xx - yy) / 2, Moments("hu").of_regions(labels))
