"""The distance of every window of a map to an eigenspace, without cutting the windows out.

With orthonormal axes U and a mean m, the squared distance of z is |z|^2 - 2 m'z + |m|^2 - |U z - U m|^2. The products
with m and U are correlations, and |z|^2 is a box sum. So are a window's mean and contrast, by which z is normalised.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.numerics import linear, no_autocast
from torchfeat.detection.scoring import shifted_sum
from torchfeat.filters.correlation import fastest_method, in_tiles
from torchfeat.subspace.scorer import EigenspaceScorer


def eigenspace_scores(
    maps: Tensor, scorer: EigenspaceScorer, as_maps: Callable[[Tensor], Tensor], dilation: int
) -> Tensor:
    """Return the scores `(B, 1, H', W')` of the windows of `(B, D, H, W)`. `as_maps` lays vectors out as windows."""
    axes, mean = scorer.subspace.axes().to(maps.dtype), scorer.subspace.mean.to(maps.dtype)
    templates = as_maps(torch.cat([mean[None], axes]))
    if templates.shape[1] != maps.shape[1]:
        raise ValueError(
            f"the scorer was fitted on {templates.shape[1]} features a position, but there are {maps.shape[1]}; "
            "give images the channels of the training images"
        )
    size, of_mean = templates.shape[2:], linear(mean[None], axes)[..., None, None]

    def of_chunk(chunk: Tensor) -> Tensor:
        # The axes of normalised windows sum to zero, so the image's mean changes nothing but the rounding.
        chunk = chunk - chunk.mean((1, 2, 3), keepdim=True) if scorer.normalize else chunk
        products, precise = _correlations(chunk, templates, dilation), chunk.double()
        squares = _box_sums(precise.square(), size, dilation)
        if scorer.normalize:
            spread = (squares - _box_sums(precise, size, dilation).square() / mean.shape[0]).to(chunk.dtype)
            products, squares = products * scorer.gain(spread.relu(), mean.shape[0]), torch.ones_like(squares)
        inside = (products[:, 1:] - of_mean).square().sum(1, keepdim=True)
        return scorer.score(squares.to(chunk.dtype) - 2 * products[:, :1] + mean.square().sum() - inside)

    return map_chunks(
        of_chunk, maps, floats_each=2 * (templates.shape[0] + maps.shape[1]) * maps.shape[2] * maps.shape[3]
    )


def _correlations(maps: Tensor, templates: Tensor, dilation: int) -> Tensor:
    """Slide `(K, D, h, w)` over `(B, D, H, W)`, and return the dot products `(B, K, H', W')`."""
    if maps.shape[1] > 3:  # Each channel would cost a transform for each template.
        return _by_rows(maps, templates, dilation)
    height, width = [(side - 1) * dilation + 1 for side in templates.shape[2:]]
    kernels = templates.new_zeros(*templates.shape[:2], height, width)
    kernels[..., ::dilation, ::dilation] = templates
    fft = fastest_method(kernels.shape[0], height, width, 1, separable=False) == "fft"
    responses = [
        in_tiles(plane, each, fft=fft) for plane, each in zip(maps.split(1, 1), kernels.unbind(1), strict=True)
    ]
    return sum(responses[1:], responses[0])


def _by_rows(maps: Tensor, templates: Tensor, dilation: int) -> Tensor:
    """Correlate by one matrix product for each row of the templates, on the maps shifted to each column."""
    height, width = templates.shape[2:]
    rows, columns = maps.shape[2] - (height - 1) * dilation, maps.shape[3] - (width - 1) * dilation
    shifted = torch.stack([maps.narrow(3, index * dilation, columns) for index in range(width)], 2)
    shifted, total = shifted.flatten(3).flatten(1, 2), maps.new_zeros(())
    with no_autocast(maps.device):
        for index, weights in enumerate(templates.unbind(2)):
            below = shifted.narrow(2, index * dilation * columns, rows * columns)
            total = total.baddbmm(weights.flatten(1).expand(maps.shape[0], -1, -1), below)
    return total.unflatten(2, (rows, columns))


def _box_sums(maps: Tensor, size: torch.Size, dilation: int) -> Tensor:
    """Sum each window of `(B, D, H, W)`, giving `(B, 1, H', W')`."""
    sums = maps.sum(1)
    for dim, count in zip((2, 3), size, strict=True):
        sums = shifted_sum(sums[:, None].expand(-1, count, -1, -1), dim, dilation)
    return sums[:, None]
