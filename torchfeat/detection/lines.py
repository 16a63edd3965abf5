"""The Hough transform for straight lines (Duda and Hart 1972), with the bins of scikit-image's `hough_line`.

A line is x cos(theta) + y sin(theta) = rho, where (0, 0) is the middle of the top left pixel and y grows downwards.
Each edge pixel adds its strength, at each theta, to the nearest whole rho.
"""

import functools
import math

import torch
from torch import Tensor

from torchfeat.core.checks import check_float, check_int
from torchfeat.core.chunks import chunk_length
from torchfeat.core.fusion import (
    by_autograd,
    constant,
    expecting,
    is_transformed,
    kernels,
    needs_gradient,
    recomputed,
    with_adjoint,
)
from torchfeat.core.numerics import reduce_by
from torchfeat.core.stage import Stage
from torchfeat.detection.peaks import as_columns, check_limit, local_peaks, separate
from torchfeat.filters.edge_maps import check_edges, strengths

MAX_BINS = 36_000

_TRACED = 30
"""The directions that vote at once under an outer compiler, where the batch size is not to be asked."""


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
            with expecting(len(edges)):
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
        values = strengths(edges, self.working_type(edges)).flatten(1)
        return _Accumulator(edges.shape[2], edges.shape[3], _normals(self.bins, edges.device)).votes(values).mT[:, None]


def _half_turns(row: int, column: int, *, last: int, bins: int) -> list[tuple[int, int]]:
    return [(last - row, column - bins), (last - row, column + bins)]


@constant
def _normals(bins: int, device: torch.device) -> Tensor:
    thetas = torch.arange(bins, dtype=torch.float64, device=device) * (math.pi / bins) - math.pi / 2
    return torch.stack([thetas.cos(), thetas.sin()], 1)


class _Accumulator:
    """The votes `(B, bins, rhos)` of flattened images of one size."""

    def __init__(self, height: int, width: int, normals: Tensor) -> None:
        self._area, self._width, self._normals = height * width, width, normals
        self._rhos = 2 * math.ceil(math.hypot(height, width)) + 1

    def votes(self, values: Tensor) -> Tensor:
        if not values.is_cpu or is_transformed(values) or not len(values):
            return self._of_all(values)
        voters = self._area if needs_gradient([values]) else self._area // 16
        work = 5 * len(values) * voters * len(self._normals)
        self._fast = kernels(f"{__name__}_kernels", values.detach(), nanoseconds=work)
        return with_adjoint(values, self._of_edges, self._spread, self._of_all)

    def _of_all(self, values: Tensor) -> Tensor:
        return self._tally(values, torch.arange(self._area, device=values.device))

    def _of_edges(self, values: Tensor) -> Tensor:
        """Let only the few pixels that are not 0 vote. On a CPU it costs no wait to ask which they are."""
        votes = values.new_zeros(len(values), len(self._normals), self._rhos)
        for image, own in zip(values, votes, strict=True):
            pixels = image.bool().nonzero()[:, 0]
            if self._fast:
                self._fast.tally(image[pixels], *self._places(pixels), self._normals, own)
            else:
                own[:] = self._tally(image[None, pixels], pixels)
        return votes

    def _spread(self, values: Tensor, gradient: Tensor) -> Tensor:
        if not self._fast:
            return by_autograd(self._of_all, [values], [0], gradient)[0]
        sums = torch.zeros_like(values, memory_format=torch.contiguous_format)
        self._fast.spread(gradient.contiguous(), *self._places(torch.arange(self._area)), self._normals, sums)
        return sums

    def _places(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return (pixels % self._width).double(), (pixels // self._width).double()

    def _tally(self, values: Tensor, pixels: Tensor) -> Tensor:
        (x, y), rhos = self._places(pixels), self._rhos

        def of_directions(values: Tensor, *, normals: Tensor) -> Tensor:
            rho, count = x * normals[:, :1] + y * normals[:, 1:], normals.shape[0]
            starts = torch.arange(count, device=x.device)[:, None] * rhos + rhos // 2
            cells = (rho.add(rho.sign(), alpha=0.5).long() + starts).flatten()
            return reduce_by(values.T.repeat(count, 1), cells, count * rhos).T.unflatten(1, (count, rhos))

        length = _TRACED if torch.compiler.is_compiling() else chunk_length((len(values) + 7) * len(x), x.device)
        groups = self._normals.split(length)
        return torch.cat([recomputed(functools.partial(of_directions, normals=group), values) for group in groups], 1)
