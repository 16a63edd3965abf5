"""Gaussian derivatives, and what is made of them.

x grows to the right and y downwards. Kernels reach 4 sigma, so first derivatives equal those of SciPy's
`gaussian_filter`. Second derivatives differ from SciPy's by the response that it gives to a constant image, where these
give none.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import constant, materialize, op
from torchfeat.core.checks import check_bool, check_choice, check_float, check_list
from torchfeat.filters.correlation import fastest_method, in_tiles
from torchfeat.filters.filter import Filter
from torchfeat.filters.gradient import length, polar
from torchfeat.filters.separable import Factors, in_two_passes
from torchfeat.filters.smoothing import gaussian_taps

MAX_SIGMA = 64

_ORDERS = {"smoothed": (0, 0), "dx": (0, 1), "dy": (1, 0), "dxx": (0, 2), "dxy": (1, 1), "dyy": (2, 0)}
"""The derivatives along y and along x."""

_MADE_OF = {"magnitude": ("dx", "dy"), "direction": ("dx", "dy"), "laplacian": ("dxx", "dyy")}

_FLAT = 1e-7
"""A gradient below this is rounding, and has no direction. One step of a 16-bit image gives 60 times as much."""


class GaussianDerivatives(Filter):
    """Derivatives at several scales: `(B, C, H, W)` to `(B, scales * channels * features, H, W)`, in that order.

    Args:
        features: Any of `"smoothed"`, `"dx"`, `"dy"`, `"dxx"`, `"dxy"`, `"dyy"`, `"magnitude"`, `"laplacian"`, and
            `"direction"`, which is atan2(dy, dx) in radians, and 0 where the image is flat.
        sigma: One scale in pixels, or a list.
        normalize: Multiply derivatives of order n by sigma^n, which makes the scales comparable.
        color: Convert to `"gray"`, or filter `"separate"` channels, such as those of `YC1C2`.
        steer: At each pixel, turn the axes so that the first channel's dy is 0 and its dx is not negative. Features
            then stay the same when the image is rotated.
        step: Keep every n-th row and column, from the first.
        border: As in `FilterBank`. The default is SciPy's.

    Example:
        >>> GaussianDerivatives(["magnitude", "laplacian"], sigma=[1, 2, 4])(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 6, 32, 32])
    """

    def __init__(
        self,
        features: str | Sequence[str] = ("dx", "dy"),
        sigma: float | Sequence[float] = 1.0,
        *,
        normalize: bool = True,
        color: str = "gray",
        steer: bool = False,
        step: int = 1,
        border: str = "symmetric",
    ) -> None:
        super().__init__(color, step, border)
        self.features = check_list("features", features, check_choice, choices=[*_ORDERS, *_MADE_OF])
        self.sigma = check_list("sigma", sigma, check_float, low=0.25, high=MAX_SIGMA)
        self.normalize = check_bool("normalize", normalize)
        self.steer = check_bool("steer", steer)
        needed = [name for feature in self.features for name in _MADE_OF.get(feature, [feature])]
        if steer:
            needed += ["dx", "dy"] + ["dxx", "dxy", "dyy"] * bool({"dxx", "dxy", "dyy"} & {*self.features})
        self._jet = tuple(dict.fromkeys(needed))
        self._factors = [_factors(self._jet, each, normalize) for each in self.sigma]

    @property
    def out_channels(self) -> int:
        """The features at a pixel, for each channel that is kept separate."""
        return len(self.sigma) * len(self.features)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._pixels(images)
        scales, finish = [], None
        if self.steer or self._jet != self.features:
            finish = _Features(self._jet, self.features, self.steer)
        for factors in self._factors:
            side = len(factors[0][0])
            if fastest_method(len(factors), side, side, self.step, separable=True) == "separable":
                scales.append(in_two_passes(pixels, factors, self.border, self.step, finish))
            else:
                kernels = _kernels(factors, pixels.dtype, pixels.device)
                scales.append(in_tiles(pixels, kernels, fft=True, border=self.border, step=self.step, finish=finish))
        return (scales[0] if len(scales) == 1 else torch.cat(scales, 1)).to(self.result_type(images))


class _Features(NamedTuple):
    """Turns the derivatives `jet` into `features`."""

    jet: tuple[str, ...]
    features: tuple[str, ...]
    steer: bool

    def __call__(self, responses: Tensor) -> Tensor:
        return _combined(responses, jet=self.jet, features=self.features, steer=self.steer).flatten(1, 2)


def _factors(jet: tuple[str, ...], sigma: float, normalize: bool) -> Factors:
    reach = (int(4 * sigma + 0.5) - 0.5) / sigma  # SciPy rounds its radius to the nearest pixel.
    taps = [
        tuple(tap / (1 if normalize else sigma**order) for tap in gaussian_taps(sigma, order, reach))
        for order in range(3)
    ]
    return tuple((taps[_ORDERS[name][0]], taps[_ORDERS[name][1]]) for name in jet)


@constant
def _kernels(factors: Factors, dtype: torch.dtype, device: torch.device) -> Tensor:
    columns, rows = torch.tensor(factors, dtype=dtype).to(device).unbind(1)
    return columns[:, :, None] * rows[:, None]


@op("b _ _ h w -> b _ _ h w", typical={"b": 3, "h": 480, "w": 640}, cost=2)
def _combined(responses: Tensor, *, jet: tuple[str, ...], features: tuple[str, ...], steer: bool) -> Tensor:
    """Turn the derivatives `jet` on axis 2 into `features`."""
    d = dict(zip(jet, responses.unbind(2), strict=True))
    if steer:
        d = _steered(d)

    def feature(name: str) -> Tensor:
        if name == "laplacian":
            return d["dxx"] + d["dyy"]
        if name == "magnitude":
            return length(d["dx"], d["dy"])
        if name == "direction":
            magnitude, turns = polar(d["dx"], d["dy"])
            return torch.where(magnitude < _FLAT, 0.0, torch.where(turns > 0.5, turns - 1, turns) * math.tau)
        return d[name]

    return torch.stack([feature(name) for name in features], 2)


def _steered(d: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return derivatives `(B, C, H, W)` along and across the first channel's gradient."""
    dx, dy = d["dx"][:, :1], d["dy"][:, :1]
    magnitude = length(dx, dy)
    flat, inverse = magnitude < _FLAT, 1 / magnitude.clamp(min=_FLAT)
    cos, sin = materialize(torch.where(flat, 1.0, dx * inverse)), materialize(torch.where(flat, 0.0, dy * inverse))
    others = torch.arange(d["dx"].shape[1], device=dx.device)[:, None, None] > 0
    turned = {"dx": cos * d["dx"] + sin * d["dy"], "dy": (cos * d["dy"] - sin * d["dx"]) * others}
    if "dxy" in d:
        half, mean = (d["dxx"] - d["dyy"]) / 2, (d["dxx"] + d["dyy"]) / 2
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
        along = cos * half + sin * d["dxy"]
        turned |= {"dxx": mean + along, "dyy": mean - along, "dxy": cos * d["dxy"] - sin * half}
    return d | turned
