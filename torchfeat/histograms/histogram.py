"""Joint, marginal and localised histograms, hard or differentiable (Swain and Ballard 1991; Schiele and Crowley 2000).

`bins` equal intervals span a channel's range, and a bin's centre is its middle. A value on an edge belongs to the bin
above it, and the top of the range to the last bin. A value outside the range counts as the nearest one inside, so the
votes of a sample always add up to its weight. The output runs through the cells row by row, then the groups, and then
a group's bins with its last channel fastest.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchfeat._runtime import constant
from torchfeat.core import checks
from torchfeat.core.grids import common_edges, piece_of_position
from torchfeat.core.stage import Stage
from torchfeat.core.statistics import sample
from torchfeat.core.streams import Stream
from torchfeat.histograms.axes import MAX_SLOTS, Axes
from torchfeat.histograms.binning import Binning
from torchfeat.histograms.hard import Hard, HardVotes
from torchfeat.histograms.soft import Soft, SoftVotes

MAX_VOTES = 1 << 12
"""The most bins that one sample may vote for."""

Range = tuple[float, float] | None

_SIGMAS = 5
"""How far a Gaussian reaches. Beyond that it is below 4e-6 of its peak."""

_GROWTH = 2
"""How much training may widen a Gaussian."""

_NOT_SCALED = 64
"""A range that reaches beyond this is surely meant for unscaled integers."""

_SAMPLE_SIZE = 1 << 18


class Histogram(Stage):
    """Count the values of `(B, C, ...)` into one vector `(B, cells * slots)` an image.

    `bins`, `range` and `circular` are one value for all channels, or a list with one for each. With `group`, such a
    list may be shorter, and repeats.

    Args:
        bins: The bins along a channel.
        range: (low, high), where integer pixels count as 0 to 1. `None` lets `fit` find it for each channel.
        kernel: `"hard"` is `numpy.histogramdd`, and has a gradient in the weights only. `"linear"` shares a value
            between the two nearest centres, and `"gaussian"` among all within 5 `sigma`.
        group: The channels of one joint histogram: 1 gives one a channel, and the default one of all. The scales of
            `GaussianDerivatives` are best kept apart with the number of its features.
        circular: The two ends of the range meet, as those of an angle do.
        sigma: The width of `"gaussian"`, in bins.
        grid: Cells a side, or (rows, columns), each with histograms of its own.
        outside: `"drop"` leaves out samples beyond the range, as NumPy and OpenCV do, where `"nearest"` keeps them.
        normalize: Divide by the total weight, so that each group sums to 1 over all cells. Without this, sums are
            returned in float32 or better.
        coverage: The share of the training values that a fitted range spans.
        seed: Decides the sample of values from which `fit` takes it.
        trainable: Make `centers` `(channels, bins)` parameters, and a Gaussian's `widths`, which count for at most
            twice `sigma`. Channels that one value of `range` stands for share them.

    Example:
        >>> Histogram(bins=4, kernel="hard", normalize=False)(torch.tensor([[[0.0, 0.3, 0.4, 1.0]]]))
        tensor([[1., 2., 0., 1.]])
        >>> Histogram(bins=8, grid=2)(torch.rand(5, 3, 20, 20), mask=torch.rand(5, 20, 20) > 0.5).shape
        torch.Size([5, 2048])
    """

    limits: Tensor
    centers: Tensor
    widths: Tensor

    def __init__(
        self,
        bins: int | Sequence[int] = 16,
        range: Sequence[Any] | None = (0.0, 1.0),
        kernel: str = "linear",
        *,
        group: int | None = None,
        circular: bool | Sequence[bool] = False,
        sigma: float = 0.5,
        grid: int | Sequence[int] = 1,
        outside: str = "nearest",
        normalize: bool = True,
        coverage: float = 0.99,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        super().__init__()
        self.bins = checks.check_list("bins", bins, checks.check_int, high=MAX_SLOTS)
        range = range.tolist() if hasattr(range, "tolist") else range  # type: ignore[union-attr]
        is_list = isinstance(range, Sequence) and any(isinstance(each, Sequence | None) for each in range)
        self.range = checks.check_list("range", range if is_list else [range], _check_range)
        self.kernel = checks.check_choice("kernel", kernel, ("hard", "linear", "gaussian"))
        self.group = None if group is None else checks.check_int("group", group, high=24)
        self.circular = checks.check_list("circular", circular, checks.check_bool)
        self.sigma = checks.check_float("sigma", sigma, low=1e-6, high=64)
        self.grid = checks.check_pair("grid", grid, 64)
        self.outside = checks.check_choice("outside", outside, ("nearest", "drop"))
        self.normalize = checks.check_bool("normalize", normalize)
        self.coverage = checks.check_float("coverage", coverage, high=1)
        self.seed = checks.check_seed(seed)
        self.trainable = checks.check_bool("trainable", trainable)
        lengths = {len(self.bins), len(self.range), len(self.circular)}
        self._listed = max(lengths)
        if lengths - {1, self._listed}:
            raise ValueError(f"bins, range and circular must list the same channels, got lengths {sorted(lengths)}")
        if any(wraps and not limits for limits, wraps in zip(*self._each(self._listed)[1:], strict=True)):
            raise ValueError("a circular channel needs its range, which is its period; give that")
        if trainable and kernel == "hard":
            raise ValueError("hard votes have no gradient to train by; use kernel='linear' or 'gaussian'")
        self._widest, self._even = self.sigma * (_GROWTH if trainable else 1), not trainable
        self._cell_edges = common_edges(self.grid[:1]), common_edges(self.grid[1:])
        self.axes(math.lcm(self._listed, self.group or 1))
        self._register_state()

    def forward(self, x: Tensor, weights: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """`weights` and `mask` are `(B, ...)` or `(B, 1, ...)`. A sample that is masked out may be NaN."""
        binning, values, weights = self.prepare(x, weights, mask)
        sums = self.count(binning, values, weights, x)
        if not self.normalize:
            return sums.to(binning.dtype)
        if weights is None:
            return (sums / max(1, values.shape[2])).to(self.result_type(x))
        total = weights.sum(1, keepdim=True, dtype=torch.float64)
        return (sums / total.where(total != 0, torch.inf)).to(self.result_type(x))

    def axes(self, channels: int) -> Axes:
        """Return the layout for this many channels. Its `shapes()` are those of the groups in the output."""
        group = self.group or channels
        if channels % group or channels % self._listed or (not self.group and self._listed not in (1, channels)):
            expected = f"a multiple of {math.lcm(group, self._listed)}" if self.group else self._listed
            raise ValueError(f"this Histogram expects {expected} channels, got {channels}; check bins, range and group")
        bins, _, circular = self._each(channels)
        axes = Axes(bins, circular, group)
        axes.check_size(self.grid[0] * self.grid[1])
        if self.kernel != "hard" and (votes := (2 * self._reach()) ** group) > MAX_VOTES:
            raise ValueError(
                f"each sample would vote for {votes:,} bins, but the most is {MAX_VOTES:,}; use a smaller group or "
                "sigma, or kernel='linear' or 'hard'"
            )
        return axes

    def limits_for(self, channels: int, device: torch.device) -> Tensor:
        """Return the range `(channels, 2)` of each channel, as given or as fitted."""
        return self.limits.to(device) if None in self.range else _limits(self._each(channels)[1], device)

    def prepare(self, x: Tensor, weights: Tensor | None, mask: Tensor | None) -> tuple[Binning, Tensor, Tensor | None]:
        """Check the inputs, and return the kernel for them, the values `(B, C, N)` and any weights `(B, N)`."""
        self.check_fitted()
        checks.check_features(self, x, self.limits.shape[0] if None in self.range else None)
        checks.check_pixel_type(x)
        if not x.is_floating_point() and any([each[1] > _NOT_SCALED for each in self.range if each]):  # noqa: C419
            raise ValueError(
                f"integer pixels count as 0 to 1, but the range is {self.range[0]}; leave it out for all their values, "
                "divide it by their maximum, or pass x.float()"
            )
        values, dtype = x[..., None].flatten(2), self.working_type(x)
        weights = None if weights is None else _by_position("weights", weights, x).to(dtype)
        if mask is not None:
            inside = _by_position("mask", mask, x) != 0
            weights = inside.to(dtype) if weights is None else weights.where(inside, 0)
            values = values.where(inside[:, None], 0) if x.is_floating_point() else values
        return self._binning(x.shape[1], dtype, x.device), values, weights

    def count(self, binning: Binning, values: Tensor, weights: Tensor | None, x: Tensor) -> Tensor:
        """Return the float64 sums of what `prepare` gave for `x`."""
        slots, cells = sum(binning.axes.sizes()), self._cell_of_position(x)
        size, shifts = (slots, None) if cells is None else (slots * self.grid[0] * self.grid[1], cells * slots)
        return binning.count(values, shifts, weights, size)

    def _binning(self, channels: int, dtype: torch.dtype, device: torch.device) -> Binning:
        axes, drop = self.axes(channels), self.outside == "drop"
        ranges = self._each(channels)[1]
        if self.kernel == "hard" and None not in ranges:
            return _hard(axes, ranges, dtype, drop, device)
        limits = self.limits_for(channels, device)
        if self.kernel == "hard":
            return Hard(HardVotes(axes, dtype, drop), limits)
        repeats = channels // self.centers.shape[0]
        scheme, widths = SoftVotes(axes, dtype, drop, self._reach(), self.kernel == "gaussian", self.sigma), None
        if scheme.is_gaussian and not self._even:
            widths = self.widths.to(device, dtype).clamp(1e-6, self._widest).repeat(repeats, 1)
        return Soft(scheme, limits, self.centers.to(device).repeat(repeats, 1), widths)

    def _each(self, channels: int) -> tuple[tuple[Any, ...], ...]:
        """Return the bins, the range and the circularity of each channel."""
        return tuple([each * (channels // len(each)) for each in (self.bins, self.range, self.circular)])

    def _reach(self) -> int:
        return math.ceil(_SIGMAS * self._widest) if self.kernel == "gaussian" else 1

    def _cell_of_position(self, x: Tensor) -> Tensor | None:
        if self.grid == (1, 1):
            return None
        if x.ndim < 4:
            raise ValueError(f"grid={self.grid} needs a map (B, C, H, W), got shape {tuple(x.shape)}; use grid=1")
        down, across = (piece_of_position(x.shape[dim], self._cell_edges[dim], x.device) for dim in (-2, -1))
        return (down[:, None] * self.grid[1] + across).expand(x.shape[2:]).flatten()

    def _state_for(self, limits: Tensor) -> dict[str, Tensor]:
        """Return evenly spaced bins within `limits` `(C, 2)`."""
        state = {"limits": limits} if None in self.range else {}
        if self.kernel != "hard":
            bins = limits.new_tensor(self._each(len(limits))[0], dtype=torch.float64)[:, None]
            middles = (torch.arange(max(self.bins), device=limits.device) + 0.5) / bins
            state["centers"] = limits[:, :1].double().lerp(limits[:, 1:].double(), middles).to(limits.dtype)
        if self.kernel == "gaussian":
            state["widths"] = torch.full_like(state["centers"], self.sigma)
        return state

    def _register_state(self) -> None:
        limits = torch.tensor([each or (0, 1) for each in self._each(self._listed)[1]], dtype=torch.float32)
        spacings = limits.diff(dim=1)[:, 0] / torch.tensor(self._each(self._listed)[0])
        if self.kernel != "hard" and not (spacings.isfinite() & (spacings > 1e-6 * limits.abs().amax(1))).all():
            raise ValueError(
                f"float32 cannot tell apart the centres of {self.bins} bins in the range {self.range}; "
                "subtract an offset from the values, or use fewer bins"
            )
        for name, value in self._state_for(limits).items():
            if None in self.range:
                self.register_fitted(name, trainable=self.trainable and name != "limits")
            elif self.trainable:
                self.register_parameter(name, nn.Parameter(value))
            else:
                self.register_buffer(name, value)

    def _fit(self, stream: Stream) -> None:
        ordered = sample(stream.rows(), _SAMPLE_SIZE, self.seed).sort(0).values
        self.axes(ordered.shape[1])
        tail = int((1 - self.coverage) / 2 * len(ordered))
        limits = ordered[[tail, -1 - tail]].T
        for wider in (ordered[[0, -1]].T, limits + limits.abs().clamp(min=1) * limits.new_tensor([-0.5, 0.5])):
            limits = limits.where(limits[:, :1] < limits[:, 1:], wider)  # For a channel that is nearly or all constant.
        for channel, given in enumerate(self._each(len(limits))[1]):
            if given:
                limits[channel] = limits.new_tensor(given)
        self.set_fitted(**self._state_for(limits))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if self.kernel == "gaussian" and not self.trainable:  # The widths may come from training.
            self._even = torch.allclose(self.widths, self.widths.new_tensor(self.sigma))
            self._widest = self.sigma * (1 if self._even else _GROWTH)


def _check_range(name: str, value: object) -> Range:
    if value is None:
        return None
    limits = checks.check_list("each end of a range", value, checks.check_float, low=-math.inf)
    if len(limits) != 2 or not limits[0] < limits[1]:
        raise ValueError(f"a range must be a pair (low, high) with low below high, or None, got {value!r}")
    return limits[0], limits[1]


@constant
def _limits(ranges: tuple[Range, ...], device: torch.device) -> Tensor:
    return torch.tensor(ranges, dtype=torch.float64).to(device)


@constant
def _hard(axes: Axes, ranges: tuple[Range, ...], dtype: torch.dtype, drop: bool, device: torch.device) -> Hard:
    return Hard(HardVotes(axes, dtype, drop), _limits(ranges, device))


def _by_position(name: str, value: Tensor, x: Tensor) -> Tensor:
    """Return a number for each position of `x` as `(B, N)`."""
    checks.check_tensor(f"Histogram's {name}", value)
    shape = value.shape[:1] + value.shape[2:] if value.ndim == x.ndim and value.shape[1] == 1 else value.shape
    if not shape or shape[1:] != x.shape[2:] or (shape[0] != x.shape[0] and shape[0] != 1):
        raise ValueError(
            f"{name} must have one value a position, as {(x.shape[0], *x.shape[2:])}, got shape {tuple(value.shape)}; "
            "a first axis of 1 serves the whole batch"
        )
    return value.to(x.device)[..., None].flatten(1).expand(x.shape[0], -1)
