"""Histogram back-projection (Swain and Ballard 1991), and skin detection by a ratio (Jones and Rehg 2002)."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_choice, check_features
from torchfeat.core.shards import present
from torchfeat.core.stage import Stage, part_or
from torchfeat.core.streams import Stream
from torchfeat.histograms.histogram import Histogram


class BackProjection(Stage):
    """Score each pixel by how typical its value is of an object: `(B, C, ...)` to `(B, 1, ...)`, from 0 to 1.

    `fit(x, labels)` counts the object's values and the background's. Labels are nonzero for the object, and are one an
    image, `(B,)`, or masks, `(B, ...)`. Without labels all is object. With p and q as the two distributions:

    Args:
        histogram: One joint histogram without a grid. The default is `Histogram(32)`.
        against: `"background"` gives p / (p + q), where q has one count added to each bin, and so is uniform if there
            was no background. `"image"` gives min(p / q, 1), with the histogram of the image itself as q. `None` gives
            p, relative to its greatest bin.

    Example:
        >>> colors = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.1, 0.9]])
        >>> finder = BackProjection(Histogram(4, kernel="hard")).fit(colors, torch.tensor([1, 0]))
        >>> finder(colors.T.reshape(1, 3, 1, 2)).round(decimals=2)
        tensor([[[[0.9800, 0.0000]]]])
    """

    counts: Tensor
    """The background's and the object's, `(2, slots)`."""

    def __init__(self, histogram: Histogram | None = None, against: str | None = "background") -> None:
        super().__init__()
        self.histogram = part_or(lambda: Histogram(32), "histogram", histogram, Histogram)
        if self.histogram.group or self.histogram.grid != (1, 1):
            raise ValueError("BackProjection needs one joint histogram of the whole image; leave out group and grid")
        self.against = against if against is None else check_choice("against", against, ("background", "image"))
        self.register_fitted("counts")

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        binning, values, _ = self.histogram.prepare(x, None, None)
        if binning.axes.sizes() != [self.counts.shape[1]]:
            raise ValueError(f"BackProjection expects the channels of its training data, got shape {tuple(x.shape)}")
        background, foreground = self.counts.to(x.device, binning.dtype)
        p, q = foreground / foreground.sum(), (background + 1) / (background + 1).sum()
        if self.against == "image":
            own = binning.count(values, None, None, p.shape[0]).to(p.dtype) / max(1, values.shape[2])
            table = p / own.maximum(p).clamp(min=1e-30)
        else:
            table = (p / p.max() if self.against is None else p / (p + q)).expand(x.shape[0], -1)
        return binning.read(values, table).view(x.shape[0], 1, *x.shape[2:]).to(self.result_type(x))

    def _fit(self, stream: Stream) -> None:
        if self.histogram.learns:
            stream = stream.for_several_passes()
            self.histogram._fit(stream)
        parts = present(stream.ranks.together(lambda: self._count(stream.own)))
        counts = torch.stack([counts for counts, _ in parts]).sum(0)
        if not counts[1].any():
            raise ValueError("the training data has no object; give it labels or masks that are not 0")
        self.set_fitted(counts=counts.to(parts[0][1]))

    def _count(self, stream: Stream) -> tuple[Tensor, torch.dtype] | None:
        counts, channels = torch.zeros(()), None
        for x, labels in stream:
            check_features(self, x, channels)
            channels = x.shape[1]
            inside = torch.ones(len(x), dtype=torch.bool) if labels is None else labels != 0
            if inside.ndim == 1:
                inside = inside.view(-1, *[1] * (x.ndim - 2)).expand(-1, *x.shape[2:])
            counts = counts + torch.stack([self._sums(x, mask) for mask in (~inside, inside)])
        return (counts, self.working_type(x)) if channels else None

    def _sums(self, x: Tensor, mask: Tensor) -> Tensor:
        binning, values, weights = self.histogram.prepare(x, None, mask)
        assert weights is not None
        pooled = values.transpose(0, 1).flatten(1)[None]  # As one image, so that there is no histogram for each.
        return binning.count(pooled, None, weights.reshape(1, -1), binning.axes.sizes()[0])[0]
