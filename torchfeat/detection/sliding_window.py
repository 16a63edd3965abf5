"""Detection by scoring a window at every position and scale (Dalal and Triggs 2005)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchfeat._runtime import chunks
from torchfeat.classifiers.svm import SVM
from torchfeat.core.checks import check_bool, check_float, check_images, check_int, check_pair, check_seed
from torchfeat.core.layout import to_float
from torchfeat.core.stage import Stage
from torchfeat.core.streams import in_turn
from torchfeat.descriptors.hog import HOG
from torchfeat.detection.eigenspace import eigenspace_scores
from torchfeat.detection.peaks import check_limit
from torchfeat.detection.resampling import Octaves
from torchfeat.detection.scoring import correlate, score_each
from torchfeat.detection.training import Trainer
from torchfeat.detection.windows import Level, Side, boxes_of, levels, map_geometry
from torchfeat.subspace.scorer import EigenspaceScorer

MAX_CANDIDATES = 20_000
"""The most windows of one image that enter non-maximum suppression."""


class SlidingWindowDetector(Stage):
    """Find objects of one kind. `forward` gives a score map `(B, 1, H', W')` for each level, and `detect` gives boxes.

    Features are computed once a level. Sizes are in pixels, and are one number or (rows, columns).

    Args:
        features: A stage that gives a map and tells its `stride` and `offset`, or a pipeline with such stages. The
            default is `HOG()`. Windows move by its stride.
        scorer: A stage from a window's features to a score, or to those of background and object, whose difference
            counts. It gets them in the order of `HOG.flatten`, or else of `Flatten`. The default is a linear `SVM`,
            which is applied by correlation, as an `EigenspaceScorer` is.
        window: The size of the window.
        margin: The context between the window's edge and the object's box.
        dilation: Use every n-th position of the map. With `HOG(step=4)`, 2 moves the usual template by 4.
        min_scale: The smallest objects to find, as a multiple of the window. Below 1 it enlarges the image.
        max_scale: The largest. The default is as large as the image allows.
        scale_step: The factor from one level to the next.
        padding: How far a window may cross the image's border. The default is a quarter of the window, plus the margin.
        threshold: The least score of a detection.
        overlap: A box is dropped if its intersection over union with a better one is more than this.
        clip: Cut boxes off at the image's border.
        mirror: Train on mirrored windows too.
        mining_rounds: How often `fit` searches its images for false detections, and trains again with them.
        max_negatives: The most background windows that the first draw, and each round of mining, adds.
        seed: Decides the first draw.

    Example:
        >>> scenes, boxes = torch.rand(8, 1, 64, 64) / 9, [torch.tensor([[16.0, 24, 40, 48]])] * 8
        >>> scenes[..., 28:44, 20:36] = 1
        >>> detector = SlidingWindowDetector(HOG(4), window=24).fit(scenes, boxes)
        >>> detector.detect(scenes.roll(-8, 3))[0]["boxes"]
        tensor([[ 8., 24., 32., 48.]])
    """

    def __init__(
        self,
        features: nn.Module | None = None,
        scorer: nn.Module | None = None,
        window: int | Sequence[int] = (128, 64),
        *,
        margin: int | Sequence[int] = 0,
        dilation: int = 1,
        min_scale: float = 1.0,
        max_scale: float | None = None,
        scale_step: float = 1.1,
        padding: int | Sequence[int] | None = None,
        threshold: float = 0.0,
        overlap: float = 0.3,
        clip: bool = True,
        mirror: bool = True,
        mining_rounds: int = 2,
        max_negatives: int = 4000,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.features = HOG() if features is None else features
        self.scorer = SVM() if scorer is None else scorer
        if not isinstance(self.features, nn.Module) or not isinstance(self.scorer, nn.Module):
            raise TypeError(f"features and scorer must be stages, got {features!r} and {scorer!r}")
        if getattr(features, "vector", False):
            raise ValueError("a detector needs a map of features, got a stage with vector=True; leave that out")
        self.window = check_pair("window", window, 1024)
        self.margin = check_pair("margin", margin, (min(self.window) - 1) // 2, low=0)
        self.dilation = check_int("dilation", dilation, high=64)
        self.min_scale = check_float("min_scale", min_scale, low=0.125)
        self.max_scale = None if max_scale is None else check_float("max_scale", max_scale, low=self.min_scale)
        self.scale_step = check_float("scale_step", scale_step, low=1.005)
        self.padding = None if padding is None else check_pair("padding", padding, max(self.window), low=0)
        self.threshold = check_float("threshold", threshold, low=-math.inf)
        self.overlap = check_float("overlap", overlap, low=0, high=1)
        self.clip = check_bool("clip", clip)
        self.mirror = check_bool("mirror", mirror)
        self.mining_rounds = check_int("mining_rounds", mining_rounds, 0, 100)
        self.max_negatives = check_int("max_negatives", max_negatives)
        self.seed = check_seed(seed)
        self.sides = self._side(0), self._side(1)

    def forward(self, images: Tensor) -> list[Tensor]:
        check_images(self, images)
        pyramid = self.levels(images.shape[2], images.shape[3])
        if not pyramid:
            down, across = (math.ceil(side.least * self.min_scale) for side in self.sides)
            check_images(self, images, least=(down, across))
        return self._score_maps(images, pyramid)

    @torch.no_grad()
    def detect(
        self, images: Tensor | Sequence[Tensor], threshold: float | None = None, max_detections: int | None = None
    ) -> list[dict[str, Tensor]]:
        """Return for each image its `"boxes"` `(N, 4)` as (x1, y1, x2, y2), `"scores"` and `"labels"`, the best first.

        Args:
            images: A batch, or a list of images `(C, H, W)` of any sizes. One smaller than a window has no detections.
            threshold: Replaces the detector's own.
            max_detections: The most for one image.
        """
        if isinstance(images, Sequence):
            return [self.detect(image[None], threshold, max_detections)[0] for image in in_turn(images)]
        check_images(self, images)
        threshold = self.threshold if threshold is None else check_float("threshold", threshold, low=-math.inf)
        limit = check_limit(max_detections)
        height, width = images.shape[2:]
        found = []
        for boxes, scores in self.search(images, threshold):
            boxes, scores = boxes[:limit], scores[:limit]
            boxes = boxes.relu().minimum(boxes.new_tensor([width, height] * 2)) if self.clip else boxes
            found.append({"boxes": boxes, "scores": scores, "labels": torch.ones_like(scores, dtype=torch.int64)})
        return found

    def search(self, images: Tensor, threshold: float) -> list[tuple[Tensor, Tensor]]:
        """Return each image's boxes, uncut, and their scores, after non-maximum suppression."""
        from torchvision.ops import nms

        self.check_fitted(deep=True)
        pyramid = self.levels(images.shape[2], images.shape[3])
        if not pyramid or not len(images):
            return [(torch.empty(0, 4, device=images.device), torch.empty(0, device=images.device)) for _ in images]
        found = []
        for (chunk,) in chunks(images, floats_each=images[0].numel() // 2):
            every = torch.cat([each.flatten(1) for each in self._score_maps(chunk, pyramid)], 1)
            for scores in every:
                numbers = (scores >= threshold).nonzero()[:, 0]
                numbers = numbers[scores[numbers].argsort(descending=True, stable=True)[:MAX_CANDIDATES]]
                boxes = boxes_of(numbers, pyramid, self.sides)
                kept = nms(boxes, scores[numbers].float(), self.overlap)
                found.append((boxes[kept], scores[numbers[kept]]))
        return found

    def levels(self, height: int, width: int) -> tuple[Level, ...]:
        """Return the size and the scale of each level of an image's pyramid."""
        return tuple(levels((height, width), self.sides, self.min_scale, self.max_scale or math.inf, self.scale_step))

    def boxes(self, height: int, width: int) -> list[Tensor]:
        """Return the box `(H', W', 4)` of each position of each score map of an image."""
        pyramid = self.levels(height, width)
        shapes = [(self.sides[0].windows(level.size[0]), self.sides[1].windows(level.size[1])) for level in pyramid]
        counts = [rows * columns for rows, columns in shapes]
        boxes = (
            boxes_of(torch.arange(sum(counts), device=self._anchor.device), pyramid, self.sides) if pyramid else None
        )
        return (
            []
            if boxes is None
            else [each.view(*shape, 4) for each, shape in zip(boxes.split(counts), shapes, strict=True)]
        )

    def template(self) -> Tensor:
        """Return the weights of a linear scorer as a map `(D, h, w)`."""
        if not isinstance(self.scorer, SVM) or self.scorer.kernel != "linear":
            raise TypeError(f"only a linear SVM has a template, but the scorer is {self.scorer!r}")
        self.scorer.check_fitted()
        return self._as_maps(self.scorer.weight[-1:])[0]

    def _as_maps(self, weights: Tensor) -> Tensor:
        """Undo `vectors`."""
        rows, columns = [(side.span - 1) // self.dilation + 1 for side in self.sides]
        if weights.shape[1] % (rows * columns):
            raise ValueError(
                f"a window of {self.window} has {rows} x {columns} positions, which {weights.shape[1]} weights cannot "
                "fill; match the window, and give any bias apart from the weights"
            )
        order = self.vectors(torch.arange(weights.shape[1], device=weights.device).view(1, -1, rows, columns))
        return torch.zeros_like(weights).scatter(1, order.expand_as(weights), weights).unflatten(1, (-1, rows, columns))

    def vectors(self, windows: Tensor) -> Tensor:
        """Flatten the features `(N, D, h, w)` of windows in the order that the scorer takes."""
        return self.features.flatten(windows) if isinstance(self.features, HOG) else windows.flatten(1)

    def fit(self, data: Any, labels: Any = None, *, keep: Iterable[str] = (), distributed: Any = False) -> Self:
        """Train from crops or from images with boxes.

        Args:
            data: Images, as a batch or a list of `(C, H, W)`; or a re-iterable of pairs (images, labels).
            labels: For crops, 1 where a crop is a window on an object and 0 where it is background of any size. For
                other images, a list with the boxes `(N, 4)` of all objects in each, or with torchvision's dictionaries
                of `"boxes"` and, optionally, `"iscrowd"`, which marks regions to leave alone. An `EigenspaceScorer`
                learns from the objects alone, so crops that are all objects need no labels.
            keep: Names of fitted parts to leave as they are.
            distributed: As for any stage.
        """
        with self._fitting(keep, distributed) as ranks:
            Trainer(self, data, labels, ranks).run()
        return self

    def _fit(self, stream: Any) -> None:
        Trainer(self, stream.own, None, stream.ranks).run()

    def _score_maps(self, images: Tensor, pyramid: Sequence[Level]) -> list[Tensor]:
        octaves, (down, across) = Octaves(images), self.sides
        scorer = self.scorer
        template = self.template() if isinstance(scorer, SVM) and scorer.kernel == "linear" else None
        results = []
        for (height, width), scale in pyramid:
            size = height + 2 * down.padding, width + 2 * across.padding
            level = octaves.view(size, (-down.padding * scale[0], -across.padding * scale[1]), scale)
            maps = to_float(self.features(level))
            if isinstance(scorer, EigenspaceScorer):
                scores = eigenspace_scores(maps, scorer, self._as_maps, self.dilation)
            elif template is None:
                scores = score_each(maps, (down.span, across.span), self.dilation, self._score_windows)
            elif maps.shape[1] != template.shape[0]:
                raise ValueError(
                    f"the scorer has {template.shape[0]} weights a position, but the features have {maps.shape[1]}"
                )
            else:
                scores = correlate(maps, template.to(maps.dtype), dilation=self.dilation) + scorer.bias[-1]  # type: ignore[index]
            results.append(scores[:, :, : down.windows(height), : across.windows(width)])
        return results

    def _score_windows(self, windows: Tensor) -> Tensor:
        scores = self.scorer(self.vectors(windows))
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores[:, -1]

    def _side(self, axis: int) -> Side:
        (stride, extent), window, margin = map_geometry(self.features)[axis], self.window[axis], self.margin[axis]
        if window < extent:
            raise ValueError(f"the window must be at least {extent} pixels, as one feature is, got {self.window}")
        padding = window // 4 + margin if self.padding is None else self.padding[axis]
        span = (window - extent) // (stride * self.dilation) * self.dilation + 1
        # Whole strides, so that padding adds windows and moves none.
        return Side(window, margin, stride, -(-padding // stride) * stride, span)
