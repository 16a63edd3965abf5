"""What the linear subspace methods share: y = components (x - mean), on axis 1 of vectors, sets or maps."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, map_chunks, op
from torchfeat.core.checks import check_features, check_int
from torchfeat.core.layout import from_rows, to_float, to_rows
from torchfeat.core.numerics import linear
from torchfeat.core.stage import Stage


class Subspace(Stage):
    """A stage that learns `components` `(k, D)`."""

    components: Tensor

    def __init__(self, trainable: bool) -> None:
        super().__init__()
        self.trainable = trainable
        self.register_fitted("components", trainable=trainable)

    def _each_row(self, function: Callable[[Tensor], Tensor], x: Tensor, features: int, floats_each: int = 0) -> Tensor:
        """Apply a function of rows `(N, features)` to axis 1 of `x`, a chunk at a time and in float32 or better."""
        check_features(self, x, features)
        rows = to_float(to_rows(x), self.working_type(x))
        return from_rows(map_chunks(function, rows, floats_each=floats_each or features), x)

    def _project(self, x: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
        """Return `axes (x - mean)` in the working type. Centring first keeps data far from the origin precise."""
        check_features(self, x, axes.shape[1])
        rows = to_float(to_rows(x), self.working_type(x))
        return from_rows(_centered_product(rows, axes.to(rows), mean.to(rows)), x)

    def _combine(self, y: Tensor, axes: Tensor, mean: Tensor | None = None) -> Tensor:
        """Return the sum of `axes` `(k, D)` with the weights `y`, plus any `mean`."""

        def combined(rows: Tensor) -> Tensor:
            return linear(rows, axes.T.to(rows), None if mean is None else mean.to(rows))

        return self._each_row(combined, y, *axes.shape).to(self.result_type(y))

    def _count(self, wanted: int | None, most: int, data: str) -> int:
        """Return how many components to keep, where `data` allows `most`."""
        if most < 1:
            raise ValueError(f"{type(self).__name__} finds no component in {data}; it needs samples that differ")
        if wanted is not None and wanted > most:
            raise ValueError(
                f"{type(self).__name__} can find at most {most} components in {data}, but {wanted} are asked for; "
                "lower n_components"
            )
        return wanted or most


class Projection(Subspace):
    """A subspace method whose `forward` is linear."""

    mean: Tensor

    def __init__(self, trainable: bool) -> None:
        super().__init__(trainable)
        self.register_fitted("mean", trainable=trainable)

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        return self._project(x, self.mean, self._filters()).to(self.result_type(x))

    def _filters(self) -> Tensor:
        return self.components


def _is_tall(rows: Tensor, axes: Tensor, _: Tensor) -> bool:
    """Tell whether the axes stay in a core's cache, and there are enough rows to repay packing them."""
    return rows.dtype == torch.float32 and rows.shape[0] >= 256 and axes.shape[1] <= 512 and axes.numel() <= 1 << 16


@op(cost=0.02, pairwise=True, cpu=Kernel("projection_kernels.centered_product", when=_is_tall))
def _centered_product(rows: Tensor, axes: Tensor, mean: Tensor) -> Tensor:
    return map_chunks(lambda some: linear(some - mean, axes), rows, floats_each=axes.shape[1])


def check_count(n_components: object) -> int | None:
    """Return `n_components`, if it is None or a positive whole number."""
    return None if n_components is None else check_int("n_components", n_components)
