"""A loss between the histograms of two batches."""

import torch
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat.core.checks import check_choice, check_float
from torchfeat.core.stage import Stage, part_or
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import MEASURES, paired
from torchfeat.distances.transport import MAX_TRANSPORT_BINS
from torchfeat.histograms.histogram import Histogram
from torchfeat.histograms.soft import Soft


class HistogramLoss(Stage):
    """Compare each image's histogram with its target's. Their sizes may differ, and one target serves a whole batch.

    Each group in each cell is compared as a distribution of its own. An image's loss is the mean over those that have
    mass on both sides, or 0 if there are none.

    Votes do not change while a value moves beyond the outermost centres. So the loss adds, for each channel and end,
    how much further out the values lie on average than the target's do, or the reverse, as a share of the range.

    Args:
        histogram: One with a soft kernel. The default is `Histogram(64, group=1)`.
        measure: Any of `functional.pairwise` but `"mahalanobis"`. `"emd"` pulls across empty bins too. It counts in
            shares of the range. It is exact and fast for histograms of one channel, and the default for those. Joint
            ones default to `"chi2"`.
        pull: The weight of the term for values beyond the outermost centres.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"`.

    Example:
        >>> images = torch.rand(4, 3, 32, 32)
        >>> HistogramLoss()(images, images.flip(3))
        tensor(0.)
        >>> HistogramLoss(measure="emd")(images * 0.1 + 0.2, images * 0.1 + 0.7).round(decimals=3)
        tensor(0.5000)
    """

    def __init__(
        self,
        histogram: Histogram | None = None,
        measure: str | None = None,
        *,
        pull: float = 1.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.histogram = part_or(lambda: Histogram(64, group=1), "histogram", histogram, Histogram)
        if self.histogram.kernel == "hard":
            raise ValueError("a hard histogram has no gradient; use kernel='linear' or 'gaussian'")
        choices = [name for name in MEASURES if name != "mahalanobis"]
        self.measure = None if measure is None else check_choice("measure", measure, choices)
        self.pull = check_float("pull", pull, low=0)
        self.reduction = check_choice("reduction", reduction, ("mean", "sum", "none"))

    def forward(
        self, x: Tensor, target: Tensor, mask: Tensor | None = None, target_mask: Tensor | None = None
    ) -> Tensor:
        """Masks are `(B, ...)` or `(B, 1, ...)`, each for its own batch. Floating point ones are weights."""
        (mine, my_excess, binning), (theirs, their_excess, _) = (
            self._describe(x, mask),
            self._describe(target, target_mask),
        )
        if x.shape[1] != target.shape[1] or (target.shape[0] != x.shape[0] and target.shape[0] != 1):
            raise ValueError(
                f"HistogramLoss expects a target with the batch's channels, for each image or one for all, got shapes "
                f"{tuple(x.shape)} and {tuple(target.shape)}"
            )
        axes, losses, present = binning.axes, [], []
        circular = [axes.circular[start : start + axes.group] for start in range(0, len(axes.bins), axes.group)]
        parts = [each.split(axes.sizes(), 2) for each in (mine, theirs.expand_as(mine))]
        for p, q, shape, wraps in zip(*parts, axes.shapes(), circular, strict=True):
            both = (p.sum(2, keepdim=True) != 0) & (q.sum(2, keepdim=True) != 0)
            p, q = (each.where(both, 1).flatten(0, 1) for each in (p, q))
            distances = self._compare(p / p.sum(1, keepdim=True), q / q.sum(1, keepdim=True), shape, wraps)
            losses.append(distances.view(both.shape[:2]) * both[..., 0])
            present.append(both[..., 0])
        count = torch.cat(present, 1).sum(1)
        excess = (my_excess - their_excess).abs().sum(1) / x.shape[1]
        loss = (torch.cat(losses, 1).sum(1) / count.clamp(min=1) + self.pull * excess * (count > 0)).to(binning.dtype)
        return loss if self.reduction == "none" else loss.sum() / (1 if self.reduction == "sum" else max(1, x.shape[0]))

    def _describe(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Soft]:
        """Return the sums `(B, cells, slots)`, and the mean overshoot at each end of each channel."""
        weights = mask if isinstance(mask, Tensor) and mask.is_floating_point() else None
        binning, values, weights = self.histogram.prepare(x, weights, None if mask is None else mask != 0)
        assert isinstance(binning, Soft)
        sums = self.histogram.count(binning, values, weights, x).unflatten(1, (-1, sum(binning.axes.sizes())))
        overshoot = binning.overshoot(values, weights)
        if weights is None:
            return sums, overshoot / max(1, values.shape[2]), binning
        total = weights.sum(1, keepdim=True)
        return sums, overshoot / total.where(total != 0, 1), binning

    def _compare(self, p: Tensor, q: Tensor, shape: tuple[int, ...], circular: tuple[bool, ...]) -> Tensor:
        if (measure := self.measure or ("emd" if len(shape) == 1 else "chi2")) != "emd":
            return paired(p, q, measure)
        if len(shape) == 1:
            return paired(p, q, "emd", ground="circle" if circular[0] else "line") / shape[0]
        if p.shape[1] > MAX_TRANSPORT_BINS:
            raise ValueError(
                f"'emd' takes joint histograms of up to {MAX_TRANSPORT_BINS:,} bins, got {p.shape[1]:,}; "
                "use fewer, group=1, or another measure"
            )
        return paired(p, q, "emd", ground=_ground(shape, circular, p.device))

    def _fit(self, stream: Stream) -> None:
        self.histogram._fit(stream)


@constant
def _ground(shape: tuple[int, ...], circular: tuple[bool, ...], device: torch.device) -> Tensor:
    """Return the distances between all bins of a joint histogram, with each range as 1."""
    places = torch.cartesian_prod(*[torch.arange(bins, dtype=torch.float64, device=device) / bins for bins in shape])
    squares = places.new_zeros(())
    for place, wraps in zip(places.unbind(1), circular, strict=True):
        apart = (place[:, None] - place).abs()
        squares = squares + (apart.minimum(1 - apart) if wraps else apart).square()
    return squares.sqrt()
