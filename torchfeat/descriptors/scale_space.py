"""Corners and blobs over all scales, and the patches around them.

An octave holds five blurs of the image, 2^(1/3) apart from sigma 1.6 on, and the next takes every second pixel of the
fourth. Keypoints are the peaks on the middle three of the Hessian's determinant, or of the structure tensor's smaller
eigenvalue, refined by a parabola along each axis. All steps but the choice of peaks are differentiable.

These are the responses of kornia's detectors. Those wait for a GPU to count their peaks, and take derivatives by
convolutions, which it rounds to TF32. Here every image gives the same number of places, and derivatives are slices.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import empty, is_plain, map_bands
from torchfeat.core.numerics import safe_sqrt
from torchfeat.filters.borders import extend
from torchfeat.filters.fourier import fast_length

LEAST_SIDE = 16

_LEVELS, _SIGMA, _CAMERA_SIGMA = 3, 1.6, 0.5

_REACH = 16
"""Four times the largest sigma."""

_BORDER = 3
"""Pixels of an octave in which a response comes mostly from beyond the image."""

_RUN = 32
"""A last, shorter run of the joined peaks is never looked at. It lies in a level that has none."""


class Frames(NamedTuple):
    """Places in a scale space, each `(B, N)`. Lengths are in the pixels of a place's own octave."""

    x: Tensor
    y: Tensor
    sigma: Tensor
    response: Tensor
    """0 where there is no keypoint."""
    stride: Tensor
    """The image's pixels in one of the octave's."""
    start: Tensor
    """Where the place's blurred image begins among the flattened levels."""
    height: Tensor
    width: Tensor


def octaves_of(images: Tensor, most: int) -> list[Tensor]:
    """Return up to `most` octaves `(B, 5, H', W')` of grey images `(B, 1, H, W)`."""
    octaves, present = [], _CAMERA_SIGMA
    for _ in range(most):
        if min(images.shape[2:]) >= LEAST_SIDE:
            blur = functools.partial(_blur, variances=_sigmas(images).square() - present**2)
            octaves.append(_in_bands(blur, images, _REACH + 4))
            images, present = octaves[-1][:, _LEVELS : _LEVELS + 1, ::2, ::2], _SIGMA
    return octaves


def joined(octaves: list[Tensor]) -> Tensor:
    """Flatten each image's octaves into one row."""
    parts = [each.flatten(1) for each in octaves]
    if not is_plain(*parts):
        return torch.cat(parts, 1)
    return torch.cat(parts, 1, out=empty((len(parts[0]), sum(each.shape[1] for each in parts)), parts[0]))


def _in_bands(function: Callable[[Tensor], Tensor], maps: Tensor, reach: int) -> Tensor:
    return map_bands(function, maps, floats_per_pixel=12, reach=(reach, reach))


def _sigmas(like: Tensor) -> Tensor:
    return _SIGMA * 2 ** (torch.arange(_LEVELS + 2, dtype=like.dtype, device=like.device)[:, None, None] / _LEVELS)


def _blur(images: Tensor, variances: Tensor) -> Tensor:
    """Blur `(B, 1 or L, H, W)` by Gaussians of `variances` `(L, 1, 1)`. One transform serves all of them."""
    height, width = images.shape[2:]
    if images.shape[0] == 0:  # The FFT refuses an empty batch.
        return images * variances
    size = fast_length(height + 2 * _REACH), fast_length(width + 2 * _REACH)
    padded = extend(images, -2, _REACH, size[0] - height - _REACH, "replicate")
    padded = extend(padded, -1, _REACH, size[1] - width - _REACH, "replicate")
    down = torch.fft.fftfreq(size[0], dtype=images.dtype, device=images.device)[:, None]
    across = torch.fft.rfftfreq(size[1], dtype=images.dtype, device=images.device)
    # The floors keep the gains from becoming subnormal numbers, which are slow.
    gains = [(-2 * math.pi**2 * variances * each.square()).clamp(min=-30).exp() for each in (down, across)]
    blurred = torch.fft.irfft2(torch.fft.rfft2(padded) * (gains[0] * gains[1]), size)
    return blurred[..., _REACH : _REACH + height, _REACH : _REACH + width].contiguous()


def find_frames(octaves: list[Tensor], detector: str, count: int, threshold: float) -> Frames:
    """Return the `count` strongest `"blobs"` or `"corners"` whose response is above `threshold`."""
    respond, reach = functools.partial(_responses, detector=detector), 1 if detector == "blobs" else _REACH + 5
    responses = [_in_bands(respond, octave, reach) for octave in octaves]
    peaks_of = functools.partial(_peaks, across_scales=detector == "blobs")
    strength, index = _strongest(joined([_in_bands(peaks_of, each.detach(), _BORDER) for each in responses]), count)
    found = strength > threshold
    index = index * found
    start, height, width, stride = (torch.zeros_like(index) for _ in range(4))
    first = 0
    for number, octave in enumerate(octaves):
        inside = index >= first
        start, stride = torch.where(inside, first, start), torch.where(inside, 2**number, stride)
        height, width = torch.where(inside, octave.shape[2], height), torch.where(inside, octave.shape[3], width)
        first += octave.shape[1:].numel()
    area, flat = height * width, joined(responses)
    level, pixel, peak = (index - start) // area, (index - start) % area, flat.gather(1, index)

    def refinement(step: Tensor | int) -> Tensor:
        before, after = flat.gather(1, index - step * found), flat.gather(1, index + step * found)
        return (after - before) / torch.where(found, 2 * ((peak - before) + (peak - after)), 1.0)

    scale = level + refinement(area) if detector == "blobs" else level.to(flat.dtype)
    x, y, sigma = pixel % width + refinement(1), pixel // width + refinement(width), _SIGMA * 2 ** (scale / _LEVELS)
    return Frames(x, y, sigma, peak * found, stride, start + level * area, height, width)


def _responses(octave: Tensor, detector: str) -> Tensor:
    """Return a response for each level, in squared units of the pixels, and comparable between scales."""
    variances, rows = _sigmas(octave).square(), octave[..., 2:, :] - octave[..., :-2, :]
    if detector == "blobs":
        dxx, dyy = octave[..., 1:-1, :].diff(2, -1), octave[..., 1:-1].diff(2, -2)
        dxy = rows[..., 2:] - rows[..., :-2]
        return F.pad(torch.addcmul(dxx * dyy, dxy, dxy, value=-1 / 16) * variances.square(), (1, 1, 1, 1))
    dx, dy = octave[..., 1:-1, 2:] - octave[..., 1:-1, :-2], rows[..., 1:-1]
    xx, xy, yy = _blur(torch.cat([dx * dx, dx * dy, dy * dy]), variances).unflatten(0, (3, octave.shape[0]))
    return F.pad((xx + yy - safe_sqrt((xx - yy).square() + 4 * xy.square())) * (variances / 8), (1, 1, 1, 1))


def _peaks(responses: Tensor, across_scales: bool) -> Tensor:
    """Return responses that beat their 8 or 26 neighbours, and 0 elsewhere. Of equal neighbours the first wins."""
    own = largest = responses[:, :, _BORDER - 1 : 1 - _BORDER, _BORDER - 1 : 1 - _BORDER]
    own = own[:, 1:-1, 1:-1, 1:-1]
    earlier: list[Tensor] = []
    later: list[Tensor] = []
    for dim in (3, 2, 1) if across_scales else (3, 2):
        before, middle, after = (largest.narrow(dim, shift, own.shape[dim]) for shift in range(3))
        inner = (slice(None), *[slice(1, -1)] * (dim - 1))
        earlier, later = [*earlier, before[inner]], [*later, after[inner]]
        largest = middle.maximum(before).maximum(after) if dim > 2 - across_scales else largest
    is_peak = (own > functools.reduce(torch.maximum, earlier)) & (own >= functools.reduce(torch.maximum, later))
    return F.pad(own * is_peak, (_BORDER, _BORDER, _BORDER, _BORDER, 1, 1))


def _strongest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(count)`, filled up with zeros. They lie in the `count` runs with the highest maxima."""
    whole = values.shape[1] // _RUN * _RUN
    if whole < 4 * count * _RUN:
        return F.pad(values, (0, max(0, count - values.shape[1]))).topk(count)
    runs = values[:, :whole].unflatten(1, (-1, _RUN)).amax(2).topk(count).indices
    places = (runs[..., None] * _RUN + torch.arange(_RUN, device=values.device)).flatten(1)
    strength, index = values.gather(1, places).topk(count)
    return strength, places.gather(1, index)


def patches_at(levels: Tensor, frames: Frames, size: int, extent: float, angles: Tensor | None = None) -> Tensor:
    """Sample patches `(B, N, size, size)` that span `extent` sigma from flattened octaves `(B, pixels)`.

    A patch's x axis points along its angle, in radians clockwise on the screen. Borders continue outwards.
    """
    steps = (torch.arange(size, dtype=levels.dtype, device=levels.device) - (size - 1) / 2) * (extent / size)
    x, y, sigma, _, _, start, height, width = (each[..., None, None] for each in frames)
    across, down = sigma * steps, sigma * steps[:, None]
    if angles is not None:
        cosine, sine = angles.cos()[..., None, None], angles.sin()[..., None, None]
        across, down = across * cosine - down * sine, across * sine + down * cosine
    (left, rightwards), (top, downwards) = _between(x + across, width), _between(y + down, height)
    corner = (start + top * width) + left

    def row(index: Tensor) -> Tensor:
        first, second = (each.gather(1, index.flatten(1)).view(index.shape) for each in (levels, levels[:, 1:]))
        return first.lerp(second, rightwards)

    return row(corner).lerp(row(corner + width), downwards)


def _between(places: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixel before each place, and how far the place lies towards the next."""
    before = places.detach().long().clamp(min=0).minimum(size - 2)
    return before, (places - before).clamp(0, 1)
