"""Linear and Gaussian votes. A value is first placed between two centres, which need not be evenly spaced."""

import functools

import torch
from torch import Tensor

from torchfeat.core.chunks import map_chunks
from torchfeat.core.fusion import fused
from torchfeat.core.layout import to_float
from torchfeat.histograms.axes import Axes, Columns
from torchfeat.histograms.binning import Binning, Rules
from torchfeat.histograms.places import locate, look_up


class Soft(Binning):
    """Each value is shared between the two centres around it or, given `widths` in bins, among all within `reach`."""

    def __init__(
        self,
        axes: Axes,
        limits: Tensor,
        dtype: torch.dtype,
        drop: bool,
        centers: Tensor,
        widths: Tensor | float | None,
        reach: int,
    ) -> None:
        super().__init__(axes, limits, dtype, drop, 2 * reach)
        self._widths, self._reach, self._has_kernel = widths, reach, widths is None and not drop
        knots = _knots_of(centers.to(dtype), self.high - self.low, self.layout)
        self._state = (knots, widths) if isinstance(widths, Tensor) else (knots,)

    def _for_kernel(self, values: Tensor) -> tuple[Tensor, Rules]:
        (knots,), layout = self._state, self.layout
        numbers = torch.cat([layout.bins, layout.stride, layout.start, layout.circular], 1)
        return self._wrapped(values, knots[:, :1]), Rules(tuple(range(self.axes.group)), numbers, knots=knots)

    def overshoot(self, values: Tensor, weights: Tensor | None) -> Tensor:
        """Sum how far values lie below and above the outermost centres, as shares of the range: `(B, 2 C)`."""

        def of_piece(_: slice, values: Tensor, *others: Tensor) -> Tensor:
            values, (first, last) = to_float(values, self.dtype), self._outermost(others[-1])
            beyond = (first - values).relu(), (values - last).relu()
            return torch.cat([(each if weights is None else each * others[0][:, None]).sum(2) for each in beyond], 1)

        def of_images(*tensors: Tensor) -> Tensor:
            return functools.reduce(torch.add, self._in_pieces(of_piece, tensors, self._state[:1], 1 << 16))

        tensors = [values] if weights is None else [values, weights]
        sums = map_chunks(of_images, *tensors, floats_each=4 * values.shape[1] * values.shape[2])
        return sums * (~self.layout.circular / (self.high - self.low))[:, 0].repeat(2)

    def _outermost(self, knots: Tensor) -> tuple[Tensor, Tensor]:
        return knots[:, :1], knots.gather(1, self.layout.bins - 1)

    def _votes(self, values: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
        knots, layout = state[0], self.layout
        values = self._wrapped(values, knots[:, :1])
        low, high = self._outermost(knots) if self._widths is None else (self.low, self.high)
        lower, onward = _between(_confine(values, low, high, layout.circular), knots, layout)
        bins = _neighbors(lower, self._reach, self.axes, layout)
        if self._widths is None:
            shares = torch.stack([1 - onward, onward], 2)
        else:
            endless, place = self._reach * layout.circular, lower.to(self.dtype)
            room = place + (1 + endless), (layout.bins - 1 + endless) - place
            if isinstance(self._widths, Tensor):
                shares = _bell(onward, *room, look_up(state[1], bins), self._reach)
            else:
                shares = _even_bell(onward, *room, sigma=self._widths, reach=self._reach)
        if self.drop:
            shares = shares * (((values >= self.low) & (values <= self.high)) | layout.circular)[:, :, None]
        slots = bins if len(self.axes.bins) == 1 else layout.start[:, None].addcmul(bins, layout.stride[:, None])
        return _joint(slots, shares, self.axes.group)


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


@fused(
    "b c n, b c n, b c n -> b c _ n",
    nanoseconds=lambda onward, *_, reach, **__: 6 * reach * onward.numel(),
    typical={"b": 3, "c": 5, "n": 30000},
)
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
