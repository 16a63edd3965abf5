"""Precision and recall of detections."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.detection.examples import Annotation

Rule = Callable[[Tensor, Tensor], Tensor]
"""How well each detection `(N, 4)` fits each object `(M, 4)`, as `(N, M)`. From 0 up it is a hit."""


def by_overlap(least: float = 0.5) -> Rule:
    """Return the rule of PASCAL VOC and COCO: an intersection over union of at least `least`."""
    from torchvision.ops import box_iou

    return lambda found, true: box_iou(found, true) - least


def by_ellipsoid(found: Tensor, true: Tensor) -> Tensor:
    """Apply the rule of the UIUC cars: centre and width lie in an ellipsoid with axes of a quarter of the true size."""
    (middles, sizes), (true_middles, true_sizes) = (
        ((boxes[:, 2:] + boxes[:, :2]) / 2, boxes[:, 2:] - boxes[:, :2]) for boxes in (found, true)
    )
    errors = torch.cat([middles[:, None] - true_middles, sizes[:, None, :1] - true_sizes[:, :1]], 2)
    return 1 - (4 * errors / true_sizes[:, [0, 1, 0]]).square().sum(2)


def coverage(boxes: Tensor, regions: Tensor) -> Tensor:
    """Return the share `(N, M)` of each box that lies inside each region."""
    inside = torch.minimum(boxes[:, None, 2:], regions[:, 2:]) - torch.maximum(boxes[:, None, :2], regions[:, :2])
    return inside.relu().prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True)


class Curve(NamedTuple):
    """Precision and recall as the threshold falls through each of the `scores`."""

    scores: Tensor
    precision: Tensor
    recall: Tensor

    @property
    def average_precision(self) -> float:
        """The area under the curve, where each recall has the best precision at or beyond it, as in PASCAL VOC."""
        best = self.precision.flip(0).cummax(0).values.flip(0)
        return (best * self.recall.diff(prepend=self.recall.new_zeros(1))).sum().item()

    @property
    def equal_recall(self) -> float:
        """The highest recall at which precision is as high."""
        return (self.recall * (self.precision >= self.recall)).max().item() if len(self.recall) else 0.0


def precision_recall(
    detections: Sequence[dict[str, Tensor]], annotations: Sequence[Annotation], rule: Rule | None = None
) -> Curve:
    """Match each image's detections, the best first, to its objects. An object is found once, and more hits are false.

    A detection that hits nothing is not counted if it lies mostly in an ignored region.
    """
    rule, objects = rule or by_overlap(), sum(len(each.boxes) for each in annotations)
    if not objects:
        raise ValueError("the test images have no objects, so recall has no meaning")
    counted: list[tuple[float, bool]] = []
    for found, (true, ignored) in zip(detections, annotations, strict=True):
        scores, order = found["scores"].cpu().sort(descending=True, stable=True)
        boxes = found["boxes"].cpu()[order]
        fits, excused = rule(boxes, true), (coverage(boxes, ignored) >= 0.5).any(1)
        for index, score in enumerate(scores.tolist()):
            hit = len(true) > 0 and bool(fits[index].max() >= 0)
            if hit:
                fits[:, fits[index].argmax()] = -torch.inf
            if hit or not excused[index]:
                counted.append((score, hit))
    scores, hits = torch.tensor(sorted(counted, reverse=True), dtype=torch.float64).view(-1, 2).T
    found_so_far = hits.cumsum(0)
    # No threshold parts equal scores, so only the last of them is a point of the curve.
    last = scores.diff(append=scores.new_full((1,), -torch.inf)) != 0
    return Curve(scores[last], (found_so_far / torch.arange(1, len(hits) + 1))[last], found_so_far[last] / objects)
