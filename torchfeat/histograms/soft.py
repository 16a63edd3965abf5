"""Linear and Gaussian votes. A value is first placed between two centres, which need not be evenly spaced."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks, op
from torchfeat.core.layout import to_float
from torchfeat.histograms.axes import Axes, Columns, columns
from torchfeat.histograms.binning import Binning, sum_over_samples
from torchfeat.histograms.places import locate, look_up, wrapped


class SoftVotes(NamedTuple):
    """Each value is shared between the two centres around it or, under a Gaussian, among all within `reach` bins.

    This is a `binning.Scheme`, for the tables of `Soft`.
    """

    axes: Axes
    dtype: torch.dtype
    drop: bool
    reach: int
    is_gaussian: bool
    sigma: float
    """The Gaussian's standard deviation in bins, unless there is a table of widths."""

    @property
    def bins_reached(self) -> int:
        return 2 * self.reach

    @property
    def is_piecewise_linear(self) -> bool:
        return not self.is_gaussian and not self.drop

    def votes(self, values: Tensor, *tables: Any) -> tuple[Tensor, Tensor]:
        (limits, knots, widths), layout = tables, columns(*self.axes, values.device)
        values, (low, high) = wrapped(values, knots[:, :1], limits, self), limits.split(1, 1)
        first, last = (low, high) if self.is_gaussian else _outermost(knots, layout)
        lower, onward = _between(_confine(values, first, last, layout.circular), knots, layout)
        bins = _neighbors(lower, self.reach, self.axes, layout)
        if self.is_gaussian:
            endless, place = self.reach * layout.circular, lower.to(self.dtype)
            room = place + (1 + endless), (layout.bins - 1 + endless) - place
            if widths is None:
                shares = _even_bell(onward, *room, sigma=self.sigma, reach=self.reach)
            else:
                shares = _bell(onward, *room, look_up(widths, bins), self.reach)
        else:
            shares = torch.stack([1 - onward, onward], 2)
        if self.drop:
            shares = shares * (((values >= low) & (values <= high)) | layout.circular)[:, :, None]
        slots = bins if len(self.axes.bins) == 1 else layout.start[:, None].addcmul(bins, layout.stride[:, None])
        return _joint(slots, shares, self.axes.group)


class Soft(Binning):
    """Soft votes within `limits` `(C, 2)`, for bins with these `centers` and, if they differ, these `widths`."""

    def __init__(self, scheme: SoftVotes, limits: Tensor, centers: Tensor, widths: Tensor | None) -> None:
        limits, self._layout = limits.to(scheme.dtype), columns(*scheme.axes, limits.device)
        self._period = limits[:, 1:] - limits[:, :1]
        self._knots = _knots_of(centers.to(scheme.dtype), self._period, self._layout)
        super().__init__(scheme, limits, self._knots, widths)

    def overshoot(self, values: Tensor, weights: Tensor | None) -> Tensor:
        """Sum how far values lie below and above the outermost centres, as shares of the range: `(B, 2 C)`."""

        def of_piece(values: Tensor, weights: Tensor | None, knots: Tensor) -> Tensor:
            values, (first, last) = to_float(values, self.dtype), _outermost(knots, self._layout)
            beyond = (first - values).relu(), (values - last).relu()
            return torch.cat([(side if weights is None else side * weights[:, None]).sum(2) for side in beyond], 1)

        def of_images(*tensors: Tensor) -> Tensor:
            floats = 4 * values.shape[1]
            return sum_over_samples(of_piece, *tensors, whole=[self._knots], floats=floats, min_length=1 << 16)

        sums = map_chunks(of_images, values, weights, floats_each=4 * values.shape[1] * values.shape[2])
        return sums * (~self._layout.circular / self._period)[:, 0].repeat(2)


def _outermost(knots: Tensor, layout: Columns) -> tuple[Tensor, Tensor]:
    return knots[:, :1], knots.gather(1, layout.bins - 1)


def _confine(values: Tensor, low: Tensor, high: Tensor, circular: Tensor) -> Tensor:
    """Clamp the channels that are not circular. Unlike `clamp`, this keeps the gradient of a value on the bound."""
    low, high = low.masked_fill(circular, -torch.inf), high.masked_fill(circular, torch.inf)
    return torch.where(values < low, low, torch.where(values > high, high, values))


def _knots_of(centers: Tensor, period: Tensor, layout: Columns) -> Tensor:
    """Return the sorted centres `(C, most + 1)`, where each channel's last is followed by its first, one period on."""
    index = torch.arange(centers.shape[1] + 1, device=centers.device)
    ordered = torch.where(index < layout.bins, torch.cat([centers, centers[:, :1]], 1), torch.inf).sort(1).values
    last = ordered.gather(1, layout.bins - 1)
    return torch.where(index < layout.bins, ordered, torch.maximum(ordered[:, :1] + period, last))


def _between(values: Tensor, knots: Tensor, layout: Columns) -> tuple[Tensor, Tensor]:
    """Return the centre below each value, and how far on to the next it lies. The outer gaps go on for ever."""
    last = torch.where(layout.circular, layout.bins - 1, layout.bins - 2).clamp(min=0)
    lower = locate(values, knots[:, 1:]).minimum(last)
    gaps = knots.diff(dim=1).maximum(1e-9 * (knots[:, -1:] - knots[:, :1]).detach())
    return lower, (values - look_up(knots, lower)) / look_up(gaps, lower)


def _neighbors(lower: Tensor, reach: int, axes: Axes, layout: Columns) -> Tensor:
    """Return the bins `(B, C, 2 * reach, N)` around each value. The outermost stand in for those that do not exist."""
    near, bins = lower[:, :, None] + _offsets(reach, lower), layout.bins[:, None]
    if any(axes.circular):
        near = torch.where(layout.circular[:, None], near % bins, near)
    return near.clamp(0, axes.bins[0] - 1) if len(set(axes.bins)) == 1 else near.clamp(min=0).minimum(bins - 1)


def _bell(onward: Tensor, below: Tensor, above: Tensor, widths: Tensor | float, reach: int) -> Tensor:
    """Return Gaussian shares in the `_neighbors`, of which `below` and `above` exist. They add up to 1 at any width."""
    offsets = _offsets(reach, onward)
    exists = (offsets > -below[:, :, None]) & (offsets <= above[:, :, None])
    distances = (onward[:, :, None] - offsets) * (0.5**0.5 / widths)
    return torch.where(exists, -distances * distances, -torch.inf).softmax(2)


@op("b c n, b c n, b c n -> b c _ n", typical={"b": 3, "c": 5, "n": 30000}, cost=15)
def _even_bell(onward: Tensor, below: Tensor, above: Tensor, *, sigma: float, reach: int) -> Tensor:
    """Do what `_bell` does, where all bins have one width."""
    return _bell(onward, below, above, sigma, reach)


def _offsets(reach: int, like: Tensor) -> Tensor:
    return torch.arange(1 - reach, reach + 1, dtype=like.dtype, device=like.device)[:, None]


def _joint(slots: Tensor, shares: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """Combine the votes `(B, C, T, N)` of single channels into those of groups, `(B, C / group, T^group, N)`."""
    parts, factors = (each.unflatten(1, (-1, group)).unbind(2) for each in (slots, shares))
    slots, shares = parts[0], factors[0]
    for part, factor in zip(parts[1:], factors[1:], strict=True):
        slots = (slots[:, :, :, None] + part[:, :, None]).flatten(2, 3)
        shares = (shares[:, :, :, None] * factor[:, :, None]).flatten(2, 3)
    return slots, shares
