"""Segmentation by k-means: pixels that are alike in intensity, colour, texture and position form a segment."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.codebooks.kmeans import KMeans
from torchfeat.core.checks import check_features, check_float, check_images, check_int, check_seed
from torchfeat.core.layout import to_float
from torchfeat.core.stage import Stage
from torchfeat.filters.bank import FilterBank
from torchfeat.filters.color import YC1C2
from torchfeat.filters.derivatives import MAX_SIGMA, GaussianDerivatives
from torchfeat.filters.kernels import gabor_kernels

_TEXTURE_GAIN = 6.0
"""Brings the energies of natural textures to the spread that intensities have."""

_PIXELS_A_CLUSTER, _LEAST_PIXELS = 256, 4096
"""The size of the sample that is clustered. Its centres leave under 1% more error than those of all pixels."""


class PixelFeatures(Stage):
    """Describe each pixel for clustering: `(B, C, H, W)` to `(B, D, H, W)`.

    Each cue is multiplied by its weight, and left out if that is 0. At equal weights they count about equally.

    Args:
        intensity: One channel, the mean of red, green and blue.
        color: Two channels, the chroma of `YC1C2`. They are 0 in a grey image.
        texture: Twelve channels: Gabor energies at wavelengths of 3, 6 and 12 pixels, in four directions.
        position: x and y, as shares of the image's longer side.
        sigma: The scale, in pixels, over which the energies of a texture are averaged.

    Example:
        >>> PixelFeatures(texture=1, position=0.5)(torch.rand(2, 3, 20, 30)).shape
        torch.Size([2, 17, 20, 30])
    """

    def __init__(
        self,
        intensity: float = 1.0,
        color: float = 1.0,
        texture: float = 0.0,
        position: float = 0.0,
        sigma: float = 8.0,
    ) -> None:
        super().__init__()
        self.intensity = check_float("intensity", intensity, low=0)
        self.color = check_float("color", color, low=0)
        self.texture = check_float("texture", texture, low=0)
        self.position = check_float("position", position, low=0)
        self.sigma = check_float("sigma", sigma, low=0.5, high=MAX_SIGMA)
        if not (intensity or color or texture or position):
            raise ValueError("intensity, color, texture and position are all 0; give one of them a weight")
        self.opponents = YC1C2()
        if texture:
            self.energies = FilterBank(gabor_kernels((3, 6, 12), 4).float(), "energy")
            self.average = GaussianDerivatives("smoothed", sigma, color="separate")

    @property
    def out_channels(self) -> int:
        """The features of a pixel."""
        return bool(self.intensity) + 2 * bool(self.color) + 12 * bool(self.texture) + 2 * bool(self.position)

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)
        pixels = to_float(images, self.working_type(images))
        opponents, cues = self.opponents(pixels), []
        if self.intensity:
            cues.append(opponents[:, :1] * self.intensity)
        if self.color:
            cues.append(opponents[:, 1:] * self.color)
        if self.texture:
            cues.append(self.average(self.energies(pixels)) * (self.texture * _TEXTURE_GAIN))
        if self.position:
            y, x = (torch.arange(side, dtype=pixels.dtype, device=pixels.device) + 0.5 for side in pixels.shape[2:])
            places = torch.stack(torch.meshgrid(x, y, indexing="xy")) * (self.position / max(pixels.shape[2:]))
            cues.append(places.expand(pixels.shape[0], -1, -1, -1))
        return torch.cat(cues, 1).to(self.result_type(images))


class Segments(NamedTuple):
    """The clusters of one image, in the order of their first feature, so by default from dark to bright."""

    labels: Tensor
    """`(H, W)`, from 0 to K - 1."""
    centers: Tensor
    """`(K, D)`."""


@torch.no_grad()
def segment_kmeans(features: Tensor, n_clusters: int = 4, *, seed: int = 0) -> list[Segments]:
    """Cluster the pixels of each image on their own.

    Args:
        features: `(B, D, H, W)`: images, what `PixelFeatures` makes of them, or any other map.
        n_clusters: The number of segments. An image with fewer different pixels leaves some unused.
        seed: Decides the sample of pixels that is clustered, and the first centres.

    Example:
        >>> image = torch.tensor([[[[0.9, 0.1, 0.8, 0.0]]]])
        >>> torchfeat.applications.segment_kmeans(PixelFeatures()(image), 2)[0].labels
        tensor([[1, 0, 1, 0]])
    """
    check_images("segment_kmeans", features)
    check_features("segment_kmeans", features)
    check_int("n_clusters", n_clusters, high=min(features.shape[2] * features.shape[3], 1 << 16))
    return [_segment(each, n_clusters, check_seed(seed)) for each in to_float(features)]


def _segment(features: Tensor, n_clusters: int, seed: int) -> Segments:
    pixels, size = features.flatten(1), max(_LEAST_PIXELS, _PIXELS_A_CLUSTER * n_clusters)
    if not pixels.sum().isfinite():
        raise ValueError("segment_kmeans needs finite features, but they hold NaN or infinity; replace those")
    # One pixel from each of many equal runs covers the image more evenly than independent draws do.
    runs = torch.arange(size) + torch.rand(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    sample = pixels[:, (runs * (pixels.shape[1] / size)).long().to(pixels.device)]
    centers = KMeans(n_clusters, tol=5e-4, seed=seed).fit(sample.T).centers
    centers = centers[centers[:, 0].argsort(stable=True)]
    return Segments(KMeans.from_centers(centers).predict(features[None])[0], centers)
