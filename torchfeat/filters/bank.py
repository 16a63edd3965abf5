"""Filter banks. `correlation` gives the formula and the anchor, and `kernels` the built-in banks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchfeat.core.checks import check_bool, check_choice, check_float, check_ints
from torchfeat.core.numerics import safe_sqrt
from torchfeat.filters import correlation
from torchfeat.filters.filter import Filter
from torchfeat.filters.kernels import gabor_kernels, leung_malik, root_filter_set, schmid
from torchfeat.filters.separable import factorize, in_two_passes

MAX_KERNEL_SIDE = 513

_BANKS = {"lm": leung_malik, "schmid": schmid, "rfs": root_filter_set, "mr8": root_filter_set, "gabor": gabor_kernels}

_RESPONSES = ("signed", "magnitude", "energy")

_MR8_GROUPS = (6, 6, 6, 6, 6, 6, 1, 1)

_FLAT = 1e-5
"""Added to an image's deviation, so that standardising does not raise rounding to full contrast."""


class FilterBank(Filter):
    """Correlate images with many kernels: `(B, C, H, W)` to `(B, responses, H, W)`.

    Args:
        kernels: A tensor `(K, h, w)`, whose entry (h // 2, w // 2) lies on the pixel; or one of the banks `"lm"` (48
            responses), `"schmid"` (13), `"rfs"` (38), `"mr8"` (8) and `"gabor"` (24), which are presets too.
        response: `"signed"`, `"magnitude"`, or `"energy"`, which is the length of each two successive responses. The
            default is the last for `"gabor"`, and else the first.
        groups: The sizes of runs of responses, of which each gives only its greatest magnitude. A run of one stays as
            it is. That is how `"mr8"` comes from `"rfs"`, and does not depend on rotation.
        standardize: First give each image mean 0 and variance 1.
        contrast: Compress each pixel's responses from the length L to log(1 + L / contrast), by Weber's law. Varma and
            Zisserman's textons have 0.03, on standardised images.
        color: Convert to `"gray"`, or filter `"separate"` channels, which gives the responses of each in turn.
        step: Keep every n-th row and column, from the first. Those left out are not computed.
        border: Before `a b c` lies `c b` with `"reflect"`, as in OpenCV; `b a` with `"symmetric"`, as in SciPy; `a a`
            with `"replicate"`; `b c` with `"circular"`; and `0 0` with `"zeros"`.
        method: `"direct"`, `"separable"` or `"fft"`. They agree within rounding, and `"auto"` takes the fastest.
        trainable: Make the kernels, `weight`, a parameter.

    Example:
        >>> FilterBank.preset("mr8")(torch.rand(2, 3, 40, 60)).shape
        torch.Size([2, 8, 40, 60])
    """

    presets = {name: {"kernels": name} for name in _BANKS}  # noqa: RUF012
    kernels: Tensor | str
    weight: Tensor

    def __init__(
        self,
        kernels: Tensor | str = "lm",
        response: str | None = None,
        *,
        groups: Sequence[int] | None = None,
        standardize: bool = False,
        contrast: float | None = None,
        color: str = "gray",
        step: int = 1,
        border: str = "reflect",
        method: str = "auto",
        trainable: bool = False,
    ) -> None:
        super().__init__(color, step, border)
        name = kernels if isinstance(kernels, str) else None
        if isinstance(kernels, str):
            self.kernels = check_choice("kernels, unless it is a tensor,", kernels, _BANKS)
            weight = _BANKS[kernels]().float()
        else:
            weight = _checked(kernels)
            self.register_buffer("kernels", weight.clone())
        self.response = None if response is None else check_choice("response", response, _RESPONSES)
        self._response = response = response or ("energy" if name == "gabor" else "signed")
        if response == "energy" and len(weight) % 2:
            raise ValueError(f"response='energy' needs pairs of kernels, got {len(weight)}; use 'magnitude'")
        self._count = len(weight) // (2 if response == "energy" else 1)
        self.groups = None if groups is None else check_ints("groups", groups)
        self._groups = self.groups or (_MR8_GROUPS if name == "mr8" else None)
        if self._groups and sum(self._groups) != self._count:
            raise ValueError(f"groups must add up to the {self._count} responses, got {self._groups!r}")
        self.standardize = check_bool("standardize", standardize)
        self.contrast = None if contrast is None else check_float("contrast", contrast, low=1e-6)
        self.method = check_choice("method", method, ("auto", *correlation.METHODS))
        self.trainable = check_bool("trainable", trainable)
        if trainable:
            self.weight = nn.Parameter(weight)
        else:
            self.register_buffer("weight", weight)
        self._choose_method()

    @property
    def out_channels(self) -> int:
        """The responses at a pixel, for each channel that is kept separate."""
        return len(self._groups) if self._groups else self._count

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._pixels(images)
        if self.standardize:
            pixels = pixels - pixels.mean((1, 2, 3), keepdim=True)
            pixels = pixels / (safe_sqrt(pixels.square().mean((1, 2, 3), keepdim=True)) + _FLAT)
        is_linear = self._response == "signed" and not self._groups and not self.contrast
        finish = None if is_linear else _Responses(self._response, self._groups, self.contrast)
        if self._factors:
            responses = in_two_passes(pixels, self._factors, self.border, self.step, finish)
        else:
            responses = correlation.in_tiles(
                pixels, self.weight.to(pixels), fft=self._fft, border=self.border, step=self.step, finish=finish
            )
        return responses.to(self.result_type(images))

    def _choose_method(self) -> None:
        may_separate = self.method in ("auto", "separable") and not self.trainable
        factors = factorize(self.weight) if may_separate else None
        if self.method == "separable" and not factors:
            raise ValueError("method='separable' needs kernels of rank one that are not trainable; use 'auto'")
        count, height, width = self.weight.shape
        fastest = correlation.fastest_method(count, height, width, self.step, separable=bool(factors))
        method = fastest if self.method == "auto" else self.method
        self._factors, self._fft = factors if method == "separable" else None, method == "fft"

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._choose_method()  # Trained kernels need not be separable any more.


class _Responses(NamedTuple):
    """Turns the kernels' linear responses into those that a `FilterBank` gives."""

    response: str
    groups: tuple[int, ...] | None
    contrast: float | None

    def __call__(self, responses: Tensor) -> Tensor:
        if self.response == "energy":
            even, odd = responses.unflatten(2, (-1, 2)).unbind(3)
            responses = safe_sqrt(even.square().addcmul(odd, odd))
        elif self.response == "magnitude":
            responses = responses.abs()
        if self.groups:
            runs = responses.split(list(self.groups), 2)
            responses = torch.cat([run.abs().amax(2, keepdim=True) if run.shape[2] > 1 else run for run in runs], 2)
        responses = responses.flatten(1, 2)
        if self.contrast:
            # The floor changes the gain by less than rounding, and keeps its slope finite where all responses are 0.
            ratio = (responses.square().sum(1, keepdim=True) / self.contrast**2).clamp(min=1e-14).sqrt()
            responses = responses * (ratio.log1p() / (ratio * self.contrast))
        return responses


def _checked(kernels: object) -> Tensor:
    if not isinstance(kernels, Tensor) or kernels.is_complex():
        got = kernels.dtype if isinstance(kernels, Tensor) else type(kernels).__name__
        raise TypeError(
            f"kernels must be a real tensor or a bank's name, got {got}; use torch.as_tensor, and two for a complex one"
        )
    if kernels.ndim != 3 or not kernels.numel() or max(kernels.shape[1:]) > MAX_KERNEL_SIDE:
        raise ValueError(
            f"kernels must be (K, h, w) with sides from 1 to {MAX_KERNEL_SIDE}, got shape {tuple(kernels.shape)}; "
            "write a single one as kernel[None]"
        )
    if not kernels.isfinite().all():
        raise ValueError("kernels must be finite, but hold NaN or infinity")
    return kernels.detach().to(torch.promote_types(kernels.dtype, torch.float32), copy=True).contiguous()
