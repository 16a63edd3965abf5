"""Chamfer matching (Barrow et al. 1977): the mean distance from a template's points to the nearest edge.

    score(p) = mean over points t of min(distance(p + t), truncate) + orientation_weight * sin^2(a(t) - a(edge))

The last term compares the direction of the template at t with that of the nearest edge (Shotton et al. 2008), and is
whole where no edge is within `truncate`. Points are rounded to pixels after they are scaled and turned. Those that
fall outside the image have their true distance.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_float, check_int, check_list, check_tensor
from torchfeat.core.stage import Stage
from torchfeat.detection.peaks import as_columns, check_limit, local_peaks, separate
from torchfeat.detection.stencils import MAX_REACH, under_points
from torchfeat.filters.distance import distance_transform
from torchfeat.filters.edge_maps import check_edges, strengths
from torchfeat.filters.gradient import length, sobel
from torchfeat.filters.smoothing import blur, gaussian_taps

MAX_POSES = 10_000

_THIN, _WIDE = gaussian_taps(0.8), gaussian_taps(1.5)
"""The blurs before and after the products of the structure tensor."""


class ChamferMatcher(Stage):
    """Turn edge maps `(B, 1, H, W)` into mean distances `(B, scales * angles, H, W)`, in pixels. Lower is better.

    A position is that of the template's pixel (h // 2, w // 2). Weak edges count as farther away, as in
    `DistanceTransform(soft=True)`, so the lowest score is a loss for whatever made the edges.

    Args:
        template: An edge map `(h, w)`, whose non-zero pixels are the points. Leading axes of length 1 are ignored.
        scales: The sizes to try, as multiples of the template's.
        angles: The turns to try, in degrees, counter-clockwise on the screen.
        truncate: The most that one point's distance counts, which forgives a hidden part.
        orientation_weight: What a point costs, in pixels, if its edge is at a right angle to it. About 4 removes most
            false matches in clutter.
        threshold: A match needs a score below this.
        min_distance: Of two matches whose positions differ by at most this along both axes, the worse is dropped. The
            default is half the shorter side of the smallest template.

    Example:
        >>> corner, edges = torch.zeros(9, 9), torch.zeros(1, 1, 40, 40)
        >>> corner[0], corner[:, 0] = 1, 1
        >>> edges[0, 0, 20:29, 6:15] = corner.rot90()
        >>> match = ChamferMatcher(corner, angles=[0, 90, 180]).detect(edges, max_detections=1)[0]
        >>> match["centers"], match["angles"]
        (tensor([[10., 24.]]), tensor([90.]))
    """

    stride, offset = 1, 0.0
    template: Tensor
    _offsets: Tensor
    _weights: Tensor

    def __init__(
        self,
        template: Tensor | np.ndarray,
        scales: float | Sequence[float] = 1.0,
        angles: float | Sequence[float] = 0.0,
        *,
        truncate: float | None = None,
        orientation_weight: float = 0.0,
        threshold: float = 2.0,
        min_distance: int | None = None,
    ) -> None:
        super().__init__()
        template = torch.as_tensor(template.copy()) if isinstance(template, np.ndarray) else template
        check_tensor("the template of a ChamferMatcher", template)
        if template.ndim < 2 or template.shape[:-2].numel() != 1:
            raise ValueError(f"template must be one edge map (h, w), got shape {tuple(template.shape)}; use EdgeMap")
        self.scales = check_list("scales", scales, check_float)
        self.angles = check_list("angles", angles, check_float, low=-360, high=360)
        self.truncate = None if truncate is None else check_float("truncate", truncate)
        self.orientation_weight = check_float("orientation_weight", orientation_weight, low=0)
        self.threshold = check_float("threshold", threshold)
        self.min_distance = None if min_distance is None else check_int("min_distance", min_distance)
        self.out_channels = check_int("scales times angles", len(self.scales) * len(self.angles), high=MAX_POSES)
        self.register_buffer("template", template.detach().reshape(template.shape[-2:]) != 0)
        self._place_points()

    def forward(self, edges: Tensor) -> Tensor:
        check_edges(self, edges)

        def of_chunk(chunk: Tensor) -> Tensor:
            return torch.cat([each.relu() for each in self._scores(chunk)], 1)

        floats = (self.out_channels + 8) * (edges.shape[2] + 2 * self._reach) * (edges.shape[3] + 2 * self._reach)
        return map_chunks(of_chunk, edges, floats_each=floats).to(self.result_type(edges))

    @torch.no_grad()
    def detect(
        self, edges: Tensor, threshold: float | None = None, max_detections: int | None = None
    ) -> list[dict[str, Tensor]]:
        """Return for each image the `"centers"` `(N, 2)` as (x, y), `"scales"`, `"angles"` and `"scores"`, best first.

        A place where no point is within `truncate` of an edge is never a match.
        """
        check_edges(self, edges)
        most = self.threshold if threshold is None else check_float("threshold", threshold)
        most = min(most, (self._farthest(edges) + self.orientation_weight) * (1 - 1e-4))
        reach = (self.min_distance or max(1, int(min(self.template.shape) * min(self.scales) / 2)),) * 2
        poses = torch.tensor([*itertools.product(self.scales, self.angles)], device=edges.device)
        limit, found = check_limit(max_detections), []
        for image in edges:
            best, pose = self._best(image)
            peaks = separate(local_peaks(-best[None], reach, -most), best.shape, reach, limit)
            scores, _, y, x = as_columns(peaks, best)
            scales, angles = poses[pose[y, x]].to(best).unbind(1)
            centers = torch.stack([x, y], 1).to(best)
            found.append({"centers": centers, "scales": scales, "angles": angles, "scores": scores.neg().relu()})
        return found

    def points(self, match: dict[str, Tensor]) -> Tensor:
        """Return the template's points `(N, points, 2)` as (x, y), where each of an image's matches puts them."""
        turned = _posed(self._points().to(match["centers"]), match["scales"], match["angles"].deg2rad())
        return turned.flip(2) + match["centers"][:, None]

    def _best(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lowest score at each place of one image, and its pose, without holding the scores of all poses."""
        best = torch.full_like(edges[0], torch.inf, dtype=self.working_type(edges))
        pose = torch.zeros_like(best, dtype=torch.int32)
        for index, scores in enumerate(itertools.chain.from_iterable(group[0] for group in self._scores(edges[None]))):
            pose.masked_fill_(scores < best, index)
            torch.minimum(best, scores, out=best)
        return best, pose

    def _scores(self, edges: Tensor) -> Iterator[Tensor]:
        dtype, weight, farthest = self.working_type(edges), self.orientation_weight, self._farthest(edges)
        edges = F.pad(edges if edges.is_floating_point() else edges.bool(), [self._reach] * 4)
        distances, sites = distance_transform(edges, dtype, soft=True, with_sites=weight > 0)
        maps = distances.clamp(max=farthest)
        if weight:  # sin^2(a - b) = (1 - cos 2a cos 2b - sin 2a sin 2b) / 2 is two more sums under the points.
            directions = _directions(strengths(edges, dtype)).flatten(2)
            nearest = directions.gather(2, sites.relu().flatten(2).expand(-1, 2, -1)).unflatten(2, edges.shape[2:])
            half = ((distances < farthest) & (sites >= 0)).to(dtype) * (weight / 2)
            maps = torch.cat([maps + weight - half, -half * nearest], 1)
        return under_points(maps, self._offsets, self._weights, self._reach)

    def _farthest(self, edges: Tensor) -> float:
        diagonal = math.hypot(edges.shape[2] + 2 * self._reach, edges.shape[3] + 2 * self._reach)
        return min(diagonal, self.truncate or math.inf)

    def _points(self) -> Tensor:
        """Return the template's points `(N, 2)` as (y, x) from its middle."""
        points = self.template.nonzero()
        return points - points.new_tensor(self.template.shape) // 2

    def _place_points(self) -> None:
        points = self._points().double()
        if not len(points):
            raise ValueError("the template has no edge pixel; lower the thresholds of the EdgeMap that made it")
        scales, angles = points.new_tensor([*itertools.product(self.scales, self.angles)]).unbind(1)
        if (size := points.abs().max() * scales.max()) > MAX_REACH or len(points) * len(scales) > 1e8:
            raise ValueError(
                f"a template may reach {MAX_REACH} pixels from its middle and have 1e8 points in all its poses, got "
                f"{size:.0f} pixels and {len(points):,} points in {len(scales):,} poses; shrink it and the images"
            )
        offsets = _posed(points, scales, angles.deg2rad()).round().long()
        weights = torch.ones_like(offsets[..., :1], dtype=torch.float64)
        if self.orientation_weight:
            margin = len(_THIN) + len(_WIDE)
            padded = F.pad(self.template, [margin] * 4)
            cos, sin = _directions(padded[None, None].double())[0, :, padded]
            turned = _posed(torch.stack([sin, cos], 1), torch.ones_like(scales), 2 * angles.deg2rad())
            weights = torch.cat([weights, turned.flip(2)], 2)
        self._reach = int(offsets.abs().max())
        self.register_buffer("_offsets", offsets, persistent=False)
        self.register_buffer("_weights", (weights / len(points)).float(), persistent=False)

    def _load_from_state_dict(self, *args: Any, **options: Any) -> None:
        super()._load_from_state_dict(*args, **options)
        self._place_points()


def chamfer(points: Tensor, edges: Tensor, truncate: float | None = None) -> Tensor:
    """Return the mean distance `(B,)` from `points` `(B, N, 2)`, as (x, y) in pixels, to `edges` `(B, 1, H, W)`.

    This is a loss with gradients for both. Distances are interpolated between pixels, and a point outside the image
    adds its distance from the border.

    Example:
        >>> torchfeat.functional.chamfer(torch.tensor([[[2.5, 0.0]]]), torch.tensor([[[[1.0, 0, 0, 0]]]]))
        tensor([2.5000])
    """
    check_edges("chamfer", edges)
    check_tensor("chamfer", points)
    if points.ndim != 3 or points.shape[::2] != (edges.shape[0], 2) or not points.shape[1]:
        raise ValueError(f"chamfer expects points ({len(edges)}, N, 2), got shape {tuple(points.shape)}; add that axis")
    dtype, (height, width) = torch.promote_types(points.dtype, torch.float32), edges.shape[2:]
    distances = distance_transform(edges, dtype, soft=True)[0].flatten(1)
    wanted = points.to(dtype)
    x, y = wanted[..., 0].clamp(0, width - 1), wanted[..., 1].clamp(0, height - 1)
    left, top = x.detach().nan_to_num().long(), y.detach().nan_to_num().long()
    upper, lower = (
        distances.gather(1, row + left).lerp(distances.gather(1, row + (left + 1).clamp(max=width - 1)), x - left)
        for row in (top * width, (top + 1).clamp(max=height - 1) * width)
    )
    each = upper.lerp(lower, y - top) + length(wanted[..., 0] - x, wanted[..., 1] - y)
    return (each if truncate is None else each.clamp(max=check_float("truncate", truncate))).mean(1)


def _posed(points: Tensor, scales: Tensor, radians: Tensor) -> Tensor:
    """Return points `(N, 2)`, as (y, x), at each scale and counter-clockwise turn: `(poses, N, 2)`."""
    (y, x), cos, sin = points.unbind(1), (scales * radians.cos())[:, None], (scales * radians.sin())[:, None]
    return torch.stack([cos * y - sin * x, cos * x + sin * y], 2)


def _directions(edges: Tensor) -> Tensor:
    """Return the cosine and sine `(B, 2, H, W)` of twice the direction across the edges, by the structure tensor."""
    dx, dy = sobel(blur(edges, _THIN, "reflect"))
    doubled = blur(torch.cat([dx * dx - dy * dy, 2 * dx * dy], 1), _WIDE, "zeros")
    return doubled * (doubled.square().sum(1, keepdim=True) + 1e-6).rsqrt()
