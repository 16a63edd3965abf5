"""Descriptors at scattered places, as many as each image has."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from torchfeat.core.layout import to_rows


class Keypoints(NamedTuple):
    """A batch of keypoint sets, padded to one length N.

    Encoders, `SpatialPyramid` and `BagOfWords` take it in place of a map. In a `Pipeline`, other stages such as `PCA`
    get its `values`, and are fitted without the padding.

    Example:
        >>> points = Keypoints(torch.ones(1, 1, 3), torch.full((1, 2, 3), 0.9), torch.tensor([[1.0, 1.0, 0.0]]))
        >>> SpatialPyramid([2], normalize=False)(points)
        tensor([[0., 0., 0., 2.]])
    """

    values: Tensor
    """`(B, D, N)`."""
    positions: Tensor
    """`(B, 2, N)`: x and y, from 0 at the image's left and top edges to 1 at its right and bottom edges."""
    weights: Tensor
    """`(B, N)`: how much each keypoint counts when it is pooled. 0 marks padding."""

    def to(self, *args: Any, **options: Any) -> "Keypoints":
        """Apply `Tensor.to` to all three tensors."""
        return Keypoints(*[each.to(*args, **options) for each in self])

    def clone(self) -> "Keypoints":
        """Return a copy."""
        return Keypoints(*[each.clone() for each in self])

    @property
    def nbytes(self) -> int:
        """The memory that the three tensors take."""
        return sum(each.nbytes for each in self)

    def rows(self) -> Tensor:
        """Return the values that are not padding, as `(M, D)`. This waits for a GPU."""
        return to_rows(values_of(self))[self.weights.flatten() != 0]


def values_of(x: Tensor | Keypoints) -> Tensor:
    """Return the features of a map, a set or keypoints."""
    if not isinstance(x, Keypoints):
        return x
    shape = x.values.shape
    if len(shape) != 3 or x.positions.shape != (shape[0], 2, shape[2]) or x.weights.shape != (shape[0], shape[2]):
        raise ValueError(
            "Keypoints expects values (B, D, N), positions (B, 2, N) and weights (B, N), got shapes "
            f"{[tuple(each.shape) for each in x]}; put the keypoints on the last axis"
        )
    return x.values


def without_padding(x: Tensor | Keypoints) -> Tensor:
    """Return the features with zeros for padding, which may hold anything."""
    values = values_of(x)
    return values.masked_fill(x.weights[:, None] == 0, 0) if isinstance(x, Keypoints) else values


def weigh(rows: Tensor, x: Tensor | Keypoints) -> Tensor:
    """Multiply rows `(B * N, F)`, one for each descriptor of `x`, by any weights that it has."""
    return rows * x.weights.flatten()[:, None].to(rows.dtype) if isinstance(x, Keypoints) else rows


def apply_stage(stage: Callable[[Any], Any], x: Any) -> Any:
    """Return `stage(x)`. A stage that knows nothing of keypoints transforms their values."""
    if not isinstance(x, Keypoints) or getattr(stage, "takes_keypoints", False):
        return stage(x)
    values = stage(values_of(x))
    if values.shape[2:] != x.values.shape[2:]:
        raise ValueError(
            f"{type(stage).__name__} must keep keypoints (B, D, N) apart, but gives shape {tuple(values.shape)}; "
            "put BagOfWords before it"
        )
    return Keypoints(values, x.positions, x.weights)
