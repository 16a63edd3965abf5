"""Raw patches as local descriptors."""

import torch
from torch import Tensor

from torchfeat._runtime import is_plain, map_bands, map_chunks, op
from torchfeat.core.checks import check_bool, check_float, check_images, check_int
from torchfeat.core.layout import map_features, to_float
from torchfeat.core.normalize import without_mean
from torchfeat.core.stage import Stage

_NOISE = 1e-6
"""Contrast at the level of float32 rounding, which must not be normalised into a pattern."""


class Patches(Stage):
    """Square patches on a regular grid: `(B, C, H, W)` to `(B, C * size * size, H', W')`, ordered as in `F.unfold`.

    A side of H pixels gives (H - size) // step + 1 patches.

    Args:
        size: The side of a patch in pixels.
        step: Pixels from one patch to the next.
        normalize: Subtract each patch's mean, and divide by sqrt(v + damping^2 * m), where v is its variance and m the
            mean of v over its image.
        damping: Keeps noise in flat regions from being raised to full contrast, whatever the exposure.

    Example:
        >>> Patches(size=6, step=2, normalize=True)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 108, 14, 14])
    """

    def __init__(self, size: int = 8, step: int = 4, *, normalize: bool = False, damping: float = 0.1) -> None:
        super().__init__()
        self.size = check_int("size", size, high=256)
        self.step = check_int("step", step, high=4096)
        self.normalize = check_bool("normalize", normalize)
        self.damping = check_float("damping", damping, low=0)

    @property
    def out_channels(self) -> int:
        """The features that each channel of the input gives."""
        return self.size**2

    @property
    def stride(self) -> int:
        """Map position i is centred on pixel `offset + stride * i`."""
        return self.step

    @property
    def offset(self) -> float:
        """The pixel on which the first patch is centred."""
        return (self.size - 1) / 2

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images, least=self.size)
        damping, dtype = self.damping if self.normalize else None, self.working_type(images)
        patches = _patches(images, size=self.size, step=self.step, damping=damping, dtype=dtype)
        return patches.movedim(3, 1).to(self.result_type(images))


@op()
def _patches(images: Tensor, *, size: int, step: int, damping: float | None, dtype: torch.dtype) -> Tensor:
    """Return the patches `(B, H', W', D)`. Without `damping` they are not normalised."""
    length = images.shape[1] * size**2
    rows, columns = [(side - size) // step + 1 for side in images.shape[2:]]

    def lines(part: Tensor) -> Tensor:
        patches = to_float(part, dtype).unfold(2, size, step).unfold(3, size, step).movedim(1, 3).flatten(3)
        return (patches if damping is None else without_mean(patches, 3)).flatten(2)

    def of_chunk(chunk: Tensor) -> Tensor:
        floats = 2 * length // step**2 + 1
        patches = map_bands(lines, chunk, floats_per_pixel=floats, reach=(0, size - 1), step=step, rows=rows)
        patches = patches.unflatten(2, (columns, length))
        if damping is None:
            return patches
        variance = map_features(lambda x: x.square().mean(1, keepdim=True), patches.movedim(3, 1), floats_a_feature=2)
        gain = (variance + damping**2 * variance.mean((2, 3), keepdim=True) + _NOISE**2).rsqrt().movedim(1, 3)
        return patches.mul_(gain) if is_plain(patches) else patches * gain

    return map_chunks(of_chunk, images, floats_each=2 * length * rows * columns)
