"""Recognition and pose estimation in a parametric eigenspace (Murase and Nayar 1995)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_float, check_tensor, check_vectors
from torchfeat.core.classifier import Classifier
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast
from torchfeat.core.stage import Stage, fit_part, part_or
from torchfeat.core.statistics import class_labels, collect, targets
from torchfeat.core.streams import Stream
from torchfeat.subspace import poses as angles
from torchfeat.subspace.manifolds import Manifolds
from torchfeat.subspace.pca import PCA

MAX_VIEWS = 5000
"""The spline through this many poses of one object solves a system of 200 MB."""

MAX_PARAMETERS = 8
"""A search starts from a grid of poses, which has two points or more along each parameter."""


class Estimate(NamedTuple):
    """What a `ParametricEigenspace` says of a batch."""

    labels: Tensor
    """`(B,)`."""
    poses: Tensor
    """`(B, P)`, on the manifold of each label. Angles lie from 0 up to their period."""
    scores: Tensor
    """`(B, C)`."""


class ParametricEigenspace(Classifier):
    """Score each object by minus the distance from a vector `(B, D)` to the manifold of its views, in a subspace.

    The nearest point of a manifold gives a continuous pose, which `estimate` returns. A parameter that is not an angle
    stays within the range that its object was seen in.

    `fit(x, labels, poses=)` takes poses `(N,)` or `(N, P)`, such as a turn and the direction of the light. They need
    not form a grid. In a `Pipeline` or from a loader, the labels are `(N, 1 + P)`: the object, and then its pose.

    Args:
        subspace: The stage that gives the space. The default is `PCA(0.9)`.
        periods: For each parameter, or for all, its period if it is an angle that comes full circle, and else None.
        smoothing: At 0 a manifold passes through every view. Near 1 it averages over neighbouring ones.

    Example:
        >>> def view(degrees):
        ...     return torch.stack([degrees.deg2rad().cos(), degrees.deg2rad().sin()], 1)
        >>> turns = torch.arange(0.0, 360, 30)
        >>> model = ParametricEigenspace(PCA(2), periods=360).fit(view(turns), torch.zeros(12), poses=turns)
        >>> model.estimate(view(torch.tensor([-7.0]))).poses
        tensor([[353.]])
    """

    def __init__(
        self,
        subspace: Stage | None = None,
        *,
        periods: float | Sequence[float | None] | None = None,
        smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.subspace = part_or(lambda: PCA(0.9), "subspace", subspace, Stage)
        self.periods = angles.check_periods(periods)
        self.smoothing = check_float("smoothing", smoothing, low=0)
        for name in Manifolds._fields:
            self.register_fitted(name, dtype=torch.float64)

    def fit(
        self,
        data: Tensor | Iterable[Any],
        labels: Tensor | None = None,
        *,
        poses: Any = None,
        keep: Iterable[str] = (),
        distributed: Any = False,
    ) -> Self:
        """Learn the subspace and the manifolds. With `poses` and no `labels`, all views show the object 0."""
        if poses is not None:
            poses = targets(self, torch.as_tensor(poses))
            labels = poses.new_zeros(len(poses)) if labels is None else class_labels(self, torch.as_tensor(labels))
            if len(labels) != len(poses):
                raise ValueError(f"expected a pose for each of {len(labels)} labels, got {len(poses)}")
            labels = torch.cat([labels[:, None].to(poses), poses], 1)
        return super().fit(data, labels, keep=keep, distributed=distributed)

    def forward(self, x: Tensor) -> Tensor:
        return -self._nearest(x)[..., 0]

    def estimate(self, x: Tensor) -> Estimate:
        """Return the labels, the poses and the scores. The last two are differentiable."""
        nearest = self._nearest(x)
        columns = nearest[..., 0].argmin(1)
        poses = nearest.gather(1, columns[:, None, None].expand(-1, 1, nearest.shape[2]))[:, 0, 1:]
        return Estimate(self.classes[columns], angles.wrap(poses, self.periods), -nearest[..., 0])

    def manifold(self, poses: Tensor) -> Tensor:
        """Return the point `(C, N, k)` of each object at the poses `(N, P)`, or at its own `(C, N, P)`."""
        manifolds = self._manifolds()
        check_tensor(self, poses)
        count, _, parameters = manifolds.seed_poses.shape
        if poses.ndim not in (2, 3) or poses.shape[-1] != parameters:
            raise ValueError(f"expected poses (N, {parameters}), got shape {tuple(poses.shape)}; add the missing axis")
        with no_autocast(poses.device):
            return manifolds.at(poses.double().expand(count, -1, -1)).to(self.working_type(poses))

    def _manifolds(self) -> Manifolds:
        self.check_fitted()
        return Manifolds(*[getattr(self, name).double() for name in Manifolds._fields])

    def _nearest(self, x: Tensor) -> Tensor:
        """Return the distance and the pose `(B, C, 1 + P)` of the nearest point of each manifold."""
        manifolds = self._manifolds()
        check_vectors(self, x)
        queries = self.subspace(to_float(x, self.working_type(x)))

        def of_chunk(chunk: Tensor) -> Tensor:
            poses, distances = manifolds.nearest(chunk.double())
            return torch.cat([distances[..., None], poses], 2).transpose(0, 1).to(chunk.dtype)

        return map_chunks(of_chunk, queries, floats_each=8 * manifolds.knots.numel() + manifolds.seed_poses.numel())

    def _fit(self, stream: Stream) -> None:
        vectors, rows = collect(stream, self, targets)
        if rows.shape[1] < 2:
            raise ValueError(
                "a ParametricEigenspace needs poses; call fit(x, labels, poses=poses), or let each label be the object "
                "and then its pose"
            )
        if rows.shape[1] - 1 > MAX_PARAMETERS:
            raise ValueError(f"a pose may have at most {MAX_PARAMETERS} parameters, got {rows.shape[1] - 1}; use CCA")
        labels, poses = class_labels(self, rows[:, 0]), angles.merged(rows[:, 1:], self.periods)
        columns = self._set_classes(labels)
        if (views := int(columns.bincount().max())) > MAX_VIEWS:
            raise ValueError(f"an object may have at most {MAX_VIEWS:,} views, got {views:,}; take fewer")
        fit_part(self.subspace, Stream.of(vectors, labels))
        periods = angles.each_period(self.periods, poses.shape[1])
        frequencies = poses.new_tensor([math.tau / period if period else 0.0 for period in periods])
        manifolds = Manifolds.through(self.subspace(vectors).double(), columns, poses, frequencies, self.smoothing)
        self.set_fitted(**manifolds._asdict())
