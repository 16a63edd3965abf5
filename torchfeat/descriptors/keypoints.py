"""SIFT descriptors and raw patches at corners or blobs.

`scale_space` finds the places, and `patch_sift` gives their directions and descriptors. Images are first scaled to unit
variance, so that the same keypoints are found at any exposure.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_bool, check_choice, check_float, check_images, check_int
from torchfeat.core.keypoints import Keypoints
from torchfeat.core.normalize import without_mean
from torchfeat.core.numerics import no_autocast, unit_length
from torchfeat.core.stage import Stage
from torchfeat.descriptors import patch_sift
from torchfeat.descriptors.scale_space import LEAST_SIDE, Frames, find_frames, joined, octaves_of, patches_at
from torchfeat.filters.color import check_gray_or_rgb, to_gray

MAX_KEYPOINTS = 1 << 16

_DIRECTION_SIZE, _DIRECTION_EXTENT = 13, 9.0

_NOISE = 1e-5
"""Contrast at the level of float32 rounding, in which there are no keypoints."""


class Detections(NamedTuple):
    """Where keypoints lie in the pixels of their images, each `(B, N)`. Pixel i is centred on i."""

    x: Tensor
    y: Tensor
    sigma: Tensor
    angle: Tensor
    """Radians, clockwise on the screen from +x."""
    response: Tensor
    """0 marks padding."""


class _AtKeypoints(Stage):
    """Finds keypoints, and leaves it to a subclass to describe the patches around them."""

    out_channels: int

    def __init__(
        self, max_keypoints: int, detector: str, upright: bool, threshold: float, octaves: int, extent: float, size: int
    ) -> None:
        super().__init__()
        self.max_keypoints = check_int("max_keypoints", max_keypoints, high=MAX_KEYPOINTS)
        self.detector = check_choice("detector", detector, ("blobs", "corners"))
        self.upright = check_bool("upright", upright)
        self.threshold = check_float("threshold", threshold, low=1e-8)
        self.octaves = check_int("octaves", octaves, high=16)
        self.extent = check_float("extent", extent, high=100)
        self._size = size

    def forward(self, images: Tensor) -> Keypoints:
        floats_each = self._check(images) + 8 * self.max_keypoints * self._size**2
        packed = map_chunks(self._keypoints, images, floats_each=floats_each).movedim(2, 1)
        return Keypoints(packed[:, 3:].to(self.result_type(images)), packed[:, :2], packed[:, 2])

    def detect(self, images: Tensor) -> Detections:
        """Return the place, size, direction and strength of the keypoints that `forward` describes."""

        def detections(images: Tensor) -> Tensor:
            _, frames, angles, _ = self._find(images)
            lengths = [each * frames.stride for each in (frames.x, frames.y, frames.sigma)]
            return torch.stack([*lengths, torch.zeros_like(frames.x) if angles is None else angles, frames.response], 1)

        return Detections(*map_chunks(detections, images, floats_each=self._check(images)).unbind(1))

    def _check(self, images: Tensor) -> int:
        """Check images, and return how many numbers the search for one's keypoints touches."""
        check_images(self, images, least=LEAST_SIDE)
        check_gray_or_rgb(images)
        return 12 * images.shape[2] * images.shape[3]

    def _find(self, images: Tensor) -> tuple[Tensor, Frames, Tensor | None, Tensor]:
        """Return the flattened scale space, the keypoints in it, their angles, and each image's deviation `(B, 1)`."""
        gray = without_mean(to_gray(images, self.working_type(images)).flatten(1), 1)
        deviation = (gray.square().mean(1, keepdim=True) + _NOISE**2).sqrt()
        octaves = octaves_of((gray / deviation).unflatten(1, (1, *images.shape[2:])), self.octaves)
        frames = find_frames(octaves, self.detector, self.max_keypoints, self.threshold)
        levels = joined(octaves)
        if self.upright:
            return levels, frames, None, deviation
        patches = patches_at(levels, frames, _DIRECTION_SIZE, _DIRECTION_EXTENT).flatten(0, 1)
        angles = map_chunks(patch_sift.dominant_direction, patches, floats_each=100 * _DIRECTION_SIZE**2)
        return levels, frames, angles.view(frames.x.shape), deviation

    def _keypoints(self, images: Tensor) -> Tensor:
        """Return the position, the weight and the values of each keypoint, as `(B, N, 3 + D)`."""
        levels, frames, angles, deviation = self._find(images)
        patches = patches_at(levels, frames, self._size, self.extent, angles)
        with no_autocast(images.device):
            values = map_chunks(self._describe, patches.flatten(0, 1), floats_each=24 * self._size**2)
        values = values.view(*frames.x.shape, self.out_channels)
        x, y = (frames.x * frames.stride + 0.5) / images.shape[3], (frames.y * frames.stride + 0.5) / images.shape[2]
        weights = (frames.response > 0) + 0 * deviation.detach()  # An image with NaN does not pass for a flat one.
        return torch.cat([torch.stack([x, y, torch.ones_like(x)], 2), values], 2) * weights[..., None]

    def _describe(self, patches: Tensor) -> Tensor:
        """Turn `(N, size, size)` into `(N, out_channels)`."""
        raise NotImplementedError


class KeypointSIFT(_AtKeypoints):
    """SIFT descriptors at blobs or corners: `(B, 1 or 3, H, W)` to `Keypoints` with values `(B, 128, max_keypoints)`.

    The strongest come first, with weight 1. The rest is padding, and all zero. `detect` gives their sizes and angles.

    Args:
        max_keypoints: The most keypoints of an image.
        detector: `"blobs"` are peaks of the Hessian's determinant over place and scale. `"corners"` are peaks of Shi
            and Tomasi's measure, on each scale by itself.
        upright: Do not turn a patch to its dominant direction. That is faster, and better where images are not turned.
        root: Give RootSIFT, the square root of the L1-normalised descriptor.
        threshold: The least response, in an image of variance 1.
        octaves: The most doublings of scale to search.
        extent: The side of a patch, in units of its keypoint's sigma.

    Example:
        >>> points = KeypointSIFT(50)(torch.rand(2, 1, 64, 64))
        >>> points.values.shape, points.positions.shape, points.weights.shape
        (torch.Size([2, 128, 50]), torch.Size([2, 2, 50]), torch.Size([2, 50]))
    """

    out_channels = 128

    def __init__(
        self,
        max_keypoints: int = 500,
        detector: str = "blobs",
        *,
        upright: bool = False,
        root: bool = False,
        threshold: float = 1e-3,
        octaves: int = 6,
        extent: float = 12.0,
    ) -> None:
        super().__init__(max_keypoints, detector, upright, threshold, octaves, extent, patch_sift.SIDE)
        self.root = check_bool("root", root)

    def _describe(self, patches: Tensor) -> Tensor:
        return patch_sift.describe(patches, self.root)


class KeypointPatches(_AtKeypoints):
    """Grey patches at blobs or corners, as `Keypoints` with values `(B, size * size, max_keypoints)`, row by row.

    It finds the keypoints that `KeypointSIFT` does, and takes its other arguments.

    Args:
        size: The samples along a side of a patch.
        normalize: Give each patch mean 0 and length 1. Otherwise its values are those of an image with variance 1.

    Example:
        >>> KeypointPatches(50, "corners", size=8)(torch.rand(2, 1, 64, 64)).values.shape
        torch.Size([2, 64, 50])
    """

    def __init__(
        self,
        max_keypoints: int = 500,
        detector: str = "blobs",
        *,
        size: int = 11,
        normalize: bool = True,
        upright: bool = False,
        threshold: float = 1e-3,
        octaves: int = 6,
        extent: float = 12.0,
    ) -> None:
        self.size = check_int("size", size, 2, 64)
        super().__init__(max_keypoints, detector, upright, threshold, octaves, extent, self.size)
        self.normalize = check_bool("normalize", normalize)
        self.out_channels = self.size**2

    def _describe(self, patches: Tensor) -> Tensor:
        return unit_length(without_mean(patches.flatten(1), 1), 1) if self.normalize else patches.flatten(1)
