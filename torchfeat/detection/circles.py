"""The Hough transform for circles, with the votes of scikit-image's `hough_circle`.

The votes for a centre and a radius are the mean strength of the edges on that circle. A circle's pixels are eight
mirrored copies of one octant, so those on the axes and diagonals count twice. Pixels outside the image count as 0.
"""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat.core.checks import check_float, check_int, check_list
from torchfeat.core.stage import Stage
from torchfeat.detection.peaks import Peak, as_columns, check_limit, local_peaks, separate
from torchfeat.detection.stencils import MAX_REACH, under_points
from torchfeat.filters.edge_maps import check_edges, strengths

_STEPS_A_VOTE = 16
"""Rounding to this removes the error of the FFT, so that equal counts tie."""


class HoughCircles(Stage):
    """Turn edge maps `(B, 1, H, W)` into votes `(B, radii, H, W)` from 0 to 1, linear in the edges' strengths.

    Args:
        radii: Whole numbers of pixels, such as `range(15, 40)`.
        threshold: A circle needs more than this share of its pixels on edges.
        min_distance: Of two circles whose centres differ by at most this along both axes, the weaker is dropped. The
            default is the smallest radius.

    Example:
        >>> y, x = torch.meshgrid(torch.arange(50.0), torch.arange(60.0), indexing="ij")
        >>> ring = ((x - 35).hypot(y - 20) - 12).abs() < 0.6
        >>> circles = HoughCircles(range(8, 20)).detect(ring[None, None])[0]
        >>> circles["centers"], circles["radii"]
        (tensor([[35., 20.]]), tensor([12.]))
    """

    stride, offset = 1, 0.0

    def __init__(
        self,
        radii: int | Sequence[int] = tuple(range(10, 41)),
        *,
        threshold: float = 0.35,
        min_distance: int | None = None,
    ) -> None:
        super().__init__()
        self.radii = check_list("radii", radii, check_int, high=MAX_REACH)
        self.threshold = check_float("threshold", threshold, low=0, high=1)
        self.min_distance = None if min_distance is None else check_int("min_distance", min_distance)
        self.out_channels = len(self.radii)

    def forward(self, edges: Tensor) -> Tensor:
        check_edges(self, edges)
        votes = list(self._votes(edges))
        return (votes[0] if len(votes) == 1 else torch.cat(votes, 1)).to(self.result_type(edges))

    @torch.no_grad()
    def detect(
        self, edges: Tensor, threshold: float | None = None, max_detections: int | None = None
    ) -> list[dict[str, Tensor]]:
        """Return for each image the `"centers"` `(N, 2)` as (x, y), `"radii"` and `"scores"`, the best first."""
        check_edges(self, edges)
        least = self.threshold if threshold is None else check_float("threshold", threshold, low=0, high=1)
        reach, limit = (self.min_distance or min(self.radii),) * 2, check_limit(max_detections)
        radii = torch.tensor(self.radii, dtype=self.working_type(edges), device=edges.device)
        steps = radii.new_tensor([8 * _STEPS_A_VOTE * _octant_length(radius) for radius in self.radii])[:, None, None]
        found = []
        for image in edges:
            peaks, done = list[Peak](), 0
            for (votes,) in self._votes(image[None]):
                own = steps[done : done + len(votes)]
                peaks += [
                    peak._replace(plane=done + peak.plane)
                    for peak in local_peaks(votes.mul_(own).round_().div_(own), reach, least)
                ]
                done += len(votes)
            scores, planes, y, x = as_columns(separate(peaks, edges.shape[2:], reach, limit), radii)
            found.append({"centers": torch.stack([x, y], 1).to(radii), "radii": radii[planes], "scores": scores})
        return found

    def _votes(self, edges: Tensor) -> Iterator[Tensor]:
        reach = max(self.radii)
        maps = F.pad(strengths(edges, self.working_type(edges)), [reach] * 4)
        return under_points(maps, *_rings(self.radii, edges.device), reach)


def _octant_length(radius: int) -> int:
    """Count the columns x, from 0, in which the circle's nearest pixel has y >= x."""
    return sum([2 * x * x - x < radius * radius for x in range(radius + 1)])


@constant
def _rings(radii: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the pixels `(R, N, 2)` of each circle, and their weights `(R, N, 1)`, which are 0 for padding."""
    short = torch.arange(math.ceil(max(radii) / math.sqrt(2)) + 1, device=device).expand(len(radii), -1)
    squares = torch.stack([short.new_full((1,), radius * radius) for radius in radii])
    long = (squares - short * short).relu().double().sqrt().round().long()
    on_circle = (long >= short).repeat(1, 8).double()
    octants = [
        torch.stack([down * y, right * x], 2)
        for y, x in ((short, long), (long, short))
        for down in (-1, 1)
        for right in (-1, 1)
    ]
    return torch.cat(octants, 1).clamp(-max(radii), max(radii)), (on_circle / on_circle.sum(1, keepdim=True))[..., None]
