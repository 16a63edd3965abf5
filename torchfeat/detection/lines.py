"""The Hough transform for straight lines (Duda and Hart 1972), with the bins of scikit-image's `hough_line`.

A line is x cos(theta) + y sin(theta) = rho, where (0, 0) is the middle of the top left pixel and y grows downwards.
Each edge pixel adds its strength, at each theta, to the nearest whole rho.
"""

import functools
import math

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, chunks, constant, is_plain, op, recomputed
from torchfeat.core.checks import check_float, check_int
from torchfeat.core.numerics import reduce_by
from torchfeat.core.stage import Stage
from torchfeat.detection.peaks import as_columns, check_limit, local_peaks, separate
from torchfeat.filters.edge_maps import check_edges, strengths

MAX_BINS = 36_000

_MAX_DIRECTIONS = 30
"""The most directions that vote at once, which bounds the memory of an exported graph too."""


class HoughLines(Stage):
    """Turn edge maps `(B, 1, H, W)` into votes `(B, 1, 2 D + 1, bins)`, where D is the diagonal, rounded up.

    Row i is rho = i - D, and column j is theta = pi (j / bins - 1/2). The votes are linear in the edges' strengths.

    Args:
        bins: The number of directions.
        threshold: A line needs more votes than this. The default is half of the most in its image.
        min_distance: Of two lines whose rho differ by at most this many pixels,
        min_angle: and whose theta differ by at most this many degrees, the weaker is dropped.

    Example:
        >>> edges = torch.zeros(1, 1, 40, 60)
        >>> edges[..., 25] = 1
        >>> HoughLines().detect(edges)
        [{'rhos': tensor([25.]), 'thetas': tensor([0.]), 'scores': tensor([40.])}]
    """

    def __init__(
        self, bins: int = 180, *, threshold: float | None = None, min_distance: int = 9, min_angle: float = 10.0
    ) -> None:
        super().__init__()
        self.bins = check_int("bins", bins, high=MAX_BINS)
        self.threshold = None if threshold is None else check_float("threshold", threshold, low=0)
        self.min_distance = check_int("min_distance", min_distance)
        self.min_angle = check_float("min_angle", min_angle, high=180)

    def forward(self, edges: Tensor) -> Tensor:
        check_edges(self, edges)
        return self._votes(edges).to(self.result_type(edges))

    @torch.no_grad()
    def detect(
        self, edges: Tensor, threshold: float | None = None, max_detections: int | None = None
    ) -> list[dict[str, Tensor]]:
        """Return for each image its lines' `"rhos"`, `"thetas"` in radians and `"scores"` in votes, the best first."""
        check_edges(self, edges)
        least = self.threshold if threshold is None else check_float("threshold", threshold, low=0)
        reach = self.min_distance, max(1, round(self.min_angle * self.bins / 180))
        limit, found = check_limit(max_detections), []
        for image in edges:
            votes = self._votes(image[None])[0]
            last = votes.shape[1] - 1
            peaks = local_peaks(votes, reach, votes.max().item() / 2 if least is None else least)
            # Half a turn on, a line comes again with the opposite rho.
            twins = functools.partial(_half_turns, last=last, bins=self.bins)
            scores, _, rows, columns = as_columns(separate(peaks, votes.shape[1:], reach, limit, twins), votes)
            thetas = (columns.double() / self.bins - 0.5) * math.pi
            found.append({"rhos": (rows - last // 2).to(scores), "thetas": thetas.to(scores), "scores": scores})
        return found

    def _votes(self, edges: Tensor) -> Tensor:
        values = strengths(edges, self.working_type(edges))[:, 0]
        return _accumulate(values, _normals(self.bins, edges.device)).mT[:, None]


def _half_turns(row: int, column: int, *, last: int, bins: int) -> list[tuple[int, int]]:
    return [(last - row, column - bins), (last - row, column + bins)]


@constant
def _normals(bins: int, device: torch.device) -> Tensor:
    thetas = torch.arange(bins, dtype=torch.float64, device=device) * (math.pi / bins) - math.pi / 2
    return torch.stack([thetas.cos(), thetas.sin()], 1)


def _from_edge_pixels(values: Tensor, normals: Tensor) -> Tensor | None:
    """Let only the few pixels that are not 0 vote. On a CPU, asking which they are needs no synchronisation."""
    if not (values.is_cpu and is_plain(values) and len(values)):
        return None
    votes = []
    for image in values.flatten(1):
        pixels = image.bool().nonzero()[:, 0]
        votes.append(_tally(image[None, pixels], *coordinates(pixels, values.shape[2]), normals, rho_count(values)))
    return torch.cat(votes)


@op(
    cost=0.5,
    pairwise=True,
    eager=_from_edge_pixels,
    cpu=Kernel("lines_kernels.accumulate"),
    adjoint=Kernel("lines_kernels.spread"),
)
def _accumulate(values: Tensor, normals: Tensor) -> Tensor:
    """Return the votes `(B, bins, rhos)` of edge strengths `(B, H, W)`, given each direction's normal."""
    pixels = torch.arange(values.shape[1] * values.shape[2], device=values.device)
    return _tally(values.flatten(1), *coordinates(pixels, values.shape[2]), normals, rho_count(values))


def rho_count(values: Tensor) -> int:
    """Return the number of distances that the lines in maps `(B, H, W)` can have."""
    return 2 * math.ceil(math.hypot(values.shape[1], values.shape[2])) + 1


def coordinates(pixels: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return x and y, in float64, of pixels that are numbered row by row."""
    return (pixels % width).double(), (pixels // width).double()


def _tally(values: Tensor, x: Tensor, y: Tensor, normals: Tensor, rhos: int) -> Tensor:
    def of_directions(values: Tensor, normals: Tensor) -> Tensor:
        rho, count = x * normals[:, :1] + y * normals[:, 1:], normals.shape[0]
        starts = torch.arange(count, device=x.device)[:, None] * rhos + rhos // 2
        cells = (rho.add(rho.sign(), alpha=0.5).long() + starts).flatten()
        return reduce_by(values.T.repeat(count, 1), cells, count * rhos).T.unflatten(1, (count, rhos))

    floats_each = (values.shape[0] + 7) * x.shape[0]
    groups = [some for group in normals.split(_MAX_DIRECTIONS) for (some,) in chunks(group, floats_each=floats_each)]
    return torch.cat([recomputed(of_directions, values, group) for group in groups], 1)
