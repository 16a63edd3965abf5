"""Explicit feature maps for additive kernels (Vedaldi and Zisserman 2012).

These kernels are sums over features of sqrt(a b) s(log(a / b)). Sampling the spectrum k of s every L turns a value x
into sqrt(x L k(0)) and, for j from 1 to `order`, sqrt(2 x L k(j L)) times the cosine and the sine of j L log x. The
output holds the D constant terms, then the D first cosines, the D first sines, and so on. A negative value gives the
negative of its magnitude's features.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchfeat.core.checks import check_choice, check_features, check_float, check_int
from torchfeat.core.layout import map_features, to_float
from torchfeat.core.numerics import signed_power
from torchfeat.core.stage import Stage

_Curve = Callable[[np.ndarray], np.ndarray]

_SIGNATURES_AND_SPECTRA: dict[str, tuple[_Curve, _Curve]] = {
    "additive_chi2": (lambda ratio: 1 / np.cosh(ratio / 2), lambda frequency: 1 / np.cosh(np.pi * frequency)),
    "intersection": (lambda ratio: np.exp(-ratio / 2), lambda frequency: 2 / np.pi / (1 + 4 * frequency**2)),
}

_FLOOR = 1e-8


class KernelMap(Stage):
    """Map features so that their dot products approximate a kernel, which lets a linear SVM stand in for a kernel one.

    `(B, D, ...)` becomes `(B, (2 * order + 1) * D, ...)`. Hellinger's map is the square root: exact, and of length D.

    Args:
        kernel: As in `SVM`, `"additive_chi2"` is the sum of 2 a b / (a + b), and `"intersection"` of min(a, b).
            `"hellinger"` is that of sqrt(a b).
        order: The number of frequencies.
        interval: L, which is scikit-learn's `sample_interval`. The default makes the largest error least.

    Example:
        >>> a, b = KernelMap(order=2)(torch.tensor([[0.2, 0.8], [0.6, 0.4]]))
        >>> round(float(a @ b), 1), round(2 * 0.2 * 0.6 / 0.8 + 2 * 0.8 * 0.4 / 1.2, 1)
        (0.8, 0.8)
    """

    def __init__(self, kernel: str = "additive_chi2", order: int = 1, *, interval: float | None = None) -> None:
        super().__init__()
        self.kernel = check_choice("kernel", kernel, (*_SIGNATURES_AND_SPECTRA, "hellinger"))
        self.order = check_int("order", order, high=16)
        self.interval = None if interval is None else check_float("interval", interval, high=10)
        self._frequencies, self._amplitudes = (
            ([0.0], [1.0]) if kernel == "hellinger" else _sampled_spectrum(kernel, self.order, self.interval)
        )

    def forward(self, x: Tensor) -> Tensor:
        check_features(self, x)
        return map_features(self._mapped, x, floats_a_feature=4 + 4 * self.order)

    def _mapped(self, x: Tensor) -> Tensor:
        values = to_float(x, self.working_type(x))
        root = signed_power(values, 0.5, _FLOOR)
        features = [root * self._amplitudes[0]]
        if self.kernel != "hellinger":
            logarithm = values.abs().clamp(min=_FLOOR).log()
            for frequency, amplitude in zip(self._frequencies[1:], self._amplitudes[1:], strict=True):
                phase, size = logarithm * frequency, root * amplitude
                features += [size * phase.cos(), size * phase.sin()]
        return torch.cat(features, 1).to(self.result_type(x))


def _sampled_spectrum(kernel: str, order: int, interval: float | None) -> tuple[list[float], list[float]]:
    """Return the frequencies and their amplitudes."""
    signature, spectrum = _SIGNATURES_AND_SPECTRA[kernel]
    intervals = np.linspace(0.1, 1.5, 141)[:, None] if interval is None else np.array([[interval]])
    frequencies = intervals * np.arange(order + 1)
    powers = intervals * spectrum(frequencies) * np.where(frequencies > 0, 2, 1)
    ratios = np.linspace(0, 20, 201)
    approximations = (powers[..., None] * np.cos(frequencies[..., None] * ratios)).sum(1)
    # The kernel's error for the values 1 and exp(-ratio).
    best = (np.abs(approximations - signature(ratios)) * np.exp(-ratios / 2)).max(1).argmin()
    return frequencies[best].tolist(), np.sqrt(powers[best]).tolist()
