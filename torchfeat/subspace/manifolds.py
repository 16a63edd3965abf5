"""A smooth manifold for each object, through its views, and the nearest point of each.

A manifold is the polyharmonic spline f(p) = sum of w_i |e(p) - e(p_i)|^3 + a linear function of e(p), where e scales
each parameter and rolls an angle into a circle. It takes scattered poses in any number of parameters. For one it is
the natural cubic spline, and for one angle very nearly the periodic one. Its weights cancel, so all is float64.
"""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.numerics import reduce_by, safe_sqrt

_SEEDS_A_VIEW, _MOST_SEEDS, _STEPS = 4, 4096, 5


class Manifolds(NamedTuple):
    """C manifolds over P parameters, each with up to M knots, in a space of k dimensions."""

    frequencies: Tensor
    """`(P,)`: radians for each unit of an angle, and 0 for other parameters."""
    scales: Tensor
    """`(P,)`: the length in e of a unit of each parameter."""
    bounds: Tensor
    """`(2, C, P)`: each parameter's least and greatest value, which for an angle span a whole turn."""
    knots: Tensor
    """`(C, M, 2 P)`: e of each training pose."""
    weights: Tensor
    """`(C, M + 2 P + 1, k)`: those of the knots, of e and of 1."""
    seed_poses: Tensor
    """`(C, S, P)`: a grid, from whose nearest point a search starts."""
    seed_points: Tensor
    """`(C, S, k)`."""

    @classmethod
    def through(
        cls, points: Tensor, columns: Tensor, poses: Tensor, frequencies: Tensor, smoothing: float = 0.0
    ) -> Self:
        """Fit to views `(N, k)`, with their objects `(N,)` and poses `(N, P)`. Views of one pose are averaged."""
        keys, index = torch.cat([columns[:, None], poses], 1).unique(dim=0, return_inverse=True)
        points = reduce_by(points, index, len(keys)) / index.bincount()[:, None]
        sizes = keys[:, 0].long().bincount().tolist()
        poses, points = (
            torch.nn.utils.rnn.pad_sequence(list(each.split(sizes)), batch_first=True) for each in (keys[:, 1:], points)
        )
        is_real = torch.arange(max(sizes), device=poses.device) < poses.new_tensor(sizes)[:, None]
        poses = poses.where(is_real[..., None], poses[:, :1])

        is_angle, turn = frequencies > 0, math.tau / frequencies
        bounds = torch.stack([poses.amin(1).where(~is_angle, 0.0), poses.amax(1).where(~is_angle, turn)])
        intervals = (poses.sort(1).values.diff(dim=1) > 0).sum(1).add(is_angle).amax(0).clamp(min=1)
        # A typical step between views has the same length along every parameter, and the longest side has length 1.
        spans = (bounds[1] - bounds[0]).amax(0)
        step = 1 / intervals.max().item()
        scales = intervals * step / spans.where(spans > 0, 1.0)
        empty = poses.new_empty(0)
        manifolds = cls(frequencies, scales, bounds, empty, empty, empty, empty)
        manifolds = manifolds._replace(knots=manifolds._embed(poses)[0])

        def weights(knots: Tensor, points: Tensor, is_real: Tensor) -> Tensor:
            return manifolds._replace(knots=knots)._solve(points, is_real, smoothing * step**3)

        solved = map_chunks(
            weights, manifolds.knots, points, is_real, floats_each=manifolds.knots[0].numel() * max(sizes)
        )
        manifolds = manifolds._replace(weights=solved)
        seeds = manifolds._grid(intervals.tolist())
        pieces = [manifolds.at(piece) for piece in seeds.split(256, 1)]
        return manifolds._replace(seed_poses=seeds, seed_points=torch.cat(pieces, 1))

    def at(self, poses: Tensor) -> Tensor:
        """Return the points `(C, B, k)` of poses `(C, B, P)`."""
        embedded = self._embed(poses)[0]
        return self._terms(embedded, self._from_knots(embedded)[1]) @ self.weights

    def nearest(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the poses `(C, B, P)` nearest to queries `(B, k)`, and their distances `(C, B)`.

        Gauss-Newton steps start from the nearest seed. One that leads further away is not taken, and the next is
        shorter. Angles are not wrapped.
        """
        ranks = self.seed_points.square().sum(2)[:, None] - 2 * queries.detach() @ self.seed_points.mT
        poses = self.seed_poses.gather(1, ranks.argmin(2, keepdim=True).expand(-1, -1, self.scales.shape[0]))
        (error, direction), length = self._descent(poses, queries), torch.ones_like(poses[..., :1])
        for _ in range(_STEPS):
            tried = self._within_bounds(poses + length * direction)
            its_error, its_direction = self._descent(tried, queries)
            is_nearer = its_error <= error * (1 + 1e-12)
            poses, direction = tried.where(is_nearer, poses), its_direction.where(is_nearer, direction)
            error, length = its_error.where(is_nearer, error), length.where(is_nearer, length / 3)
        return poses, safe_sqrt(error[..., 0])

    def _descent(self, poses: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the squared distances `(C, B, 1)` of poses, and the Gauss-Newton step `(C, B, P)` from each."""
        count, views = poses.shape[2], self.knots.shape[1]
        embedded, slopes = self._embed(poses)
        offsets, radii = self._from_knots(embedded)
        misses = queries - self._terms(embedded, radii) @ self.weights
        of_knots = (offsets * slopes[:, :, None]).unflatten(3, (2, count)).sum(3) * (3 * radii[..., None])
        of_plane = (slopes[..., None] * self.weights[:, None, views:-1]).unflatten(2, (2, count)).sum(2)
        tangents = (of_knots.mT.flatten(1, 2) @ self.weights[:, :views]).view(of_plane.shape) + of_plane
        # A parameter that is at its bound, and is pulled beyond it, stays out of the step.
        pulls = (tangents * misses[:, :, None]).sum(3)
        is_free = self._within_bounds(poses + pulls.sign() * 1e-6 / self.scales) != poses
        tangents = tangents * (is_free[..., None] / self.scales[:, None])
        metric = tangents @ tangents.mT
        ridge = 1e-9 * metric.diagonal(0, 2, 3).sum(2, keepdim=True).expand_as(poses) + 1e-30
        step = torch.linalg.inv_ex(metric + ridge.diag_embed()).inverse @ (tangents @ misses[..., None])
        return misses.square().sum(2, keepdim=True), step[..., 0] / self.scales

    def _within_bounds(self, poses: Tensor) -> Tensor:
        return poses.where(self.frequencies > 0, poses.clamp(self.bounds[0, :, None], self.bounds[1, :, None]))

    def _embed(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return e `(C, B, 2 P)`, and the derivative of each entry by the one parameter that it depends on."""
        is_angle, angles = self.frequencies > 0, poses * self.frequencies
        radii, sines, cosines = self.scales / self.frequencies.where(is_angle, 1.0), angles.sin(), angles.cos()
        along = sines.where(is_angle, poses - self.bounds[0, :, None])
        return (
            torch.cat([along * radii, (1 - cosines) * radii], 2),
            torch.cat([cosines * self.scales, sines * self.scales], 2),
        )

    def _from_knots(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        offsets = embedded[:, :, None] - self.knots[:, None]
        return offsets, safe_sqrt(offsets.square().sum(3))

    @staticmethod
    def _terms(embedded: Tensor, radii: Tensor) -> Tensor:
        return torch.cat([radii**3, embedded, torch.ones_like(embedded[..., :1])], 2)

    def _solve(self, points: Tensor, is_real: Tensor, smoothing: float) -> Tensor:
        views, others = points.shape[1], self.knots.shape[2] + 1
        used = F.pad(is_real, (0, others), value=True)
        upper = self._terms(self.knots, self._from_knots(self.knots)[1]) * is_real[..., None] * used[:, None]
        system = torch.cat([upper, F.pad(upper[..., views:].mT, (0, others))], 1)
        # The negative entries make the slopes 0 that the poses leave open, such as all of them for one view.
        diagonal = F.pad((~is_real).double() + smoothing, (0, others), value=-1e-12)
        diagonal[:, -1] = 0
        return torch.linalg.solve(system + diagonal.diag_embed(), F.pad(points, (0, 0, 0, others)))

    def _grid(self, intervals: list[int]) -> Tensor:
        density = min(_SEEDS_A_VIEW, (_MOST_SEEDS / math.prod(intervals)) ** (1 / len(intervals)))
        sides = [torch.linspace(0, 1, math.ceil(density * count) + 1, dtype=torch.float64) for count in intervals]
        shares = torch.cartesian_prod(*sides).view(-1, len(sides)).to(self.bounds.device)
        return self.bounds[0, :, None].lerp(self.bounds[1, :, None], shares)
