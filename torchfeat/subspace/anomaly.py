"""Visual inspection: a defect is where an image's local features leave the eigenspace of good ones."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchfeat._runtime import constant, map_chunks
from torchfeat.core.calibration import FOLDS, check_reject, limit_of
from torchfeat.core.checks import check_bool, check_float, check_images
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.shards import shared
from torchfeat.core.stage import Stage, fit_part, part_or
from torchfeat.core.streams import Batch, Stream
from torchfeat.descriptors.patches import Patches
from torchfeat.subspace.pca import PCA

_MOST_HELD_OUT = 200


class Inspection(NamedTuple):
    """What `SubspaceAnomaly` says of a batch."""

    maps: Tensor
    """`(B, 1, H, W)`."""
    scores: Tensor
    """`(B,)`, the peak of each map."""
    defective: Tensor
    """`(B,)`, whether that is above the threshold."""


class SubspaceAnomaly(Stage):
    """Map images `(B, C, H, W)` to how unusual each pixel's surroundings are, `(B, 1, H, W)`, in float32 or better.

    The map is the distance of the local features to their eigenspace, smoothed. `fit` takes good images only. A
    fifth of them, up to 200, is held out to set the `threshold` on an image's score.

    Args:
        features: A module from images to a map, such as a `Backbone`. The default is `Patches(8, 2)`. Unless it tells
            its `stride` and `offset`, its map is taken to cover the image evenly.
        subspace: The default is `PCA(0.99)`.
        inside: Also count how far the features lie from their mean inside the eigenspace, as `PCA.distance` does. That
            finds a stain or a shadow, which the eigenspace can reconstruct.
        sigma: The smoothing in pixels, which is never below half the features' stride.
        reject: The share of good images that may be called defective. N held-out images cannot promise less than
            1 / (N + 1).

    Example:
        >>> good = torch.rand(30, 1, 1, 48).expand(-1, -1, 48, -1)
        >>> scratched = good[:1].index_fill(2, torch.tensor([20]), 1)
        >>> maps, scores, defective = SubspaceAnomaly().fit(good).inspect(scratched)
        >>> maps.shape, defective
        (torch.Size([1, 1, 48, 48]), tensor([True]))
    """

    threshold: Tensor

    def __init__(
        self,
        features: nn.Module | None = None,
        subspace: PCA | None = None,
        *,
        inside: bool = True,
        sigma: float = 4.0,
        reject: float = 0.02,
    ) -> None:
        super().__init__()
        self.features = Patches(8, 2) if features is None else features
        if not isinstance(self.features, nn.Module):
            raise TypeError(f"features must be a module that gives a map, or None, got {features!r}")
        self.subspace = part_or(lambda: PCA(0.99), "subspace", subspace, PCA)
        self.inside = check_bool("inside", inside)
        self.sigma = check_float("sigma", sigma, low=0)
        self.reject = check_reject(reject)
        self.register_fitted("threshold")

    def forward(self, images: Tensor) -> Tensor:
        self.check_fitted()
        return self._maps(images)

    def inspect(self, images: Tensor) -> Inspection:
        """Return the maps, scores and decisions together."""
        maps = self(images)
        scores = maps.amax((1, 2, 3))
        return Inspection(maps, scores, ~(scores <= self.threshold))  # An image with NaN does not pass.

    def score(self, images: Tensor) -> Tensor:
        """Return the peak `(B,)` of each image's map."""
        return self.inspect(images).scores

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """Tell of each image whether it is defective, as `(B,)`."""
        return self.inspect(images).defective

    def _maps(self, images: Tensor) -> Tensor:
        check_images(self, images)

        def of_chunk(chunk: Tensor) -> Tensor:
            distances = (self.subspace.distance if self.inside else self.subspace.residual)(self._describe(chunk))
            down, across = [self._spreading(images, distances, axis) for axis in (0, 1)]
            with no_autocast(images.device):
                return (down @ distances @ across.T)[:, None]

        return map_chunks(of_chunk, images, floats_each=16 * images.shape[2] * images.shape[3])

    def _describe(self, images: Tensor) -> Tensor:
        maps = self.features(to_float(images, self.working_type(images)))
        if maps.ndim != 4:
            raise ValueError(f"SubspaceAnomaly needs features that are a map (B, D, H, W), got {tuple(maps.shape)}")
        return maps

    def _spreading(self, images: Tensor, distances: Tensor, axis: int) -> Tensor:
        pixels, positions = images.shape[2 + axis], distances.shape[1 + axis]
        stride, offset = pixels / positions, (pixels / positions - 1) / 2
        if hasattr(self.features, "offset"):
            told = self.features.stride, self.features.offset
            stride, offset = [each[axis] if isinstance(each, tuple) else each for each in told]  # type: ignore[assignment]
        sigma = max(self.sigma, stride / 2)
        return _gaussian_weights(pixels, positions, stride, offset, sigma, distances.dtype, distances.device)

    def _fit(self, stream: Stream) -> None:
        held: list[Tensor] = []

        def kept() -> Iterator[Batch]:
            held.clear()
            # The numbers that the images had before they were dealt out in turn, as `DistributedSampler` does.
            numbers = itertools.count(stream.ranks.rank, stream.ranks.size)
            for batch in stream.own:
                check_images(self, batch.x)
                out = [_is_held_out(number) for number in itertools.islice(numbers, len(batch.x))]
                is_held = torch.tensor(out)
                if any(out):
                    held.append(batch.x[is_held])
                if not all(out):
                    yield Batch(to_float(batch.x[~is_held], self.working_type(batch.x)), None)

        model, training = Pipeline(self.features, self.subspace), shared(Stream(kept, once=stream.once), stream.ranks)
        fit_part(model, training)
        # If the subspace is kept, none of the images has been learnt from, and all serve.
        calibrating = held if model.learns else (batch.x for batch in stream.own)
        of_ranks = stream.ranks.together(lambda: [self._maps(images).amax((1, 2, 3)) for images in calibrating])
        if not (scores := [each for of_rank in of_ranks for each in of_rank]):
            raise ValueError("SubspaceAnomaly needs at least two good images, to hold one out; give it more")
        if not self.inside and len(self.subspace.components) == len(self.subspace.mean):
            raise ValueError(
                f"the subspace takes all {len(self.subspace.mean)} directions of the features, so nothing is far from "
                "it; lower its n_components, or leave inside=True"
            )
        self.set_fitted(threshold=limit_of(torch.cat(scores), self.reject))


def _is_held_out(number: int) -> bool:
    """Pick one image of each run of five. The place moves on from run to run, so that no one rank has them all."""
    run, place = divmod(number, FOLDS)
    return run < _MOST_HELD_OUT and place == (run + 1) % FOLDS  # It starts at the second, so that two are enough.


@constant
def _gaussian_weights(
    pixels: int, positions: int, stride: float, offset: float, sigma: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return the matrix `(pixels, positions)` that smooths a side of a map, and resamples it to the image's."""
    centers = offset + stride * torch.arange(positions, dtype=dtype, device=device)
    inside = torch.arange(pixels, dtype=dtype, device=device).clamp(offset, offset + stride * (positions - 1))
    weights = ((inside[:, None] - centers) / sigma).square().mul(-0.5).softmax(1)
    return weights * (weights > 1e-12)  # Subnormal numbers would slow the products down.
