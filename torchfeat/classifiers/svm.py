"""Support vector machines with the squared hinge loss and an unpenalised bias.

Each machine minimises |w|^2 / 2 + C * sum of weight * max(0, 1 - y f(x))^2, which is `LinearSVC`'s objective. There is
one for each class against the rest, and with a kernel also one for each pair of classes.
"""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, chunk_length, empty, map_chunks, op
from torchfeat.classifiers.newton import Gram, squared_hinge
from torchfeat.classifiers.pairs import closest_contests, fit_pairs
from torchfeat.core.checks import check_bool, check_choice, check_float
from torchfeat.core.classifier import Classifier
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import TINY, linear
from torchfeat.core.streams import Stream
from torchfeat.distances.pairing import squared_euclidean
from torchfeat.distances.termwise import summed

MAX_KERNEL_SAMPLES = 25_000
"""The kernel matrix of this many takes 5 GB."""

_C_A_VARIANCE = 4.0

# Terms of a kernel that depend on one vector alone cancel in the solver, so minus a distance serves as an additive one.
_DISTANCES = {
    "intersection": lambda a, b: summed(a, b, term="l1") / 2,
    "additive_chi2": lambda a, b: summed(a, b, term="chi2"),
    "chi2": lambda a, b: summed(a, b, term="chi2"),
    "rbf": squared_euclidean,
}
_EXPONENTIAL = ("chi2", "rbf")


class SVM(Classifier):
    """A support vector classifier. Two classes give two columns as well, -f and f.

    Args:
        kernel: `"linear"`; `"intersection"`, the sum of min(a, b); `"additive_chi2"`, the sum of 2 a b / (a + b);
            `"chi2"`, exp(-gamma * the chi-square distance); or `"rbf"`, exp(-gamma |a - b|^2). All are exact.
        C: The cost of a margin violation. The default is 4 over the data's variance in the kernel's space, so it suits
            features of any scale.
        gamma: The default is 2 over the mean distance between training vectors, as scikit-learn's `"scale"` nearly is.
        class_weight: `"balanced"` gives each class the same total cost. Or map labels to factors.
        pairs: With a kernel, let two thirds of a class's score be its closest contest with a single other class.
            Pairs alone, as in `SVC`, are better on digits, and the rest alone on scenes. The blend is near the better.
        tol: How near to its least value the objective must come, as a fraction.
        trainable: Make the weights and biases parameters.

    Attributes:
        weight: `(C, D)` if linear, and otherwise `(C, M)` over the `support` vectors `(M, D)`.
        bias: `(C,)`.

    Example:
        >>> svm = SVM().fit(torch.tensor([[0.0], [1.0], [4.0], [5.0]]), torch.tensor([0, 0, 1, 1]))
        >>> svm.predict(torch.tensor([[2.0], [3.0]]))
        tensor([0, 1])
    """

    weight: Tensor
    bias: Tensor
    support: Tensor
    fitted_gamma: Tensor
    pair_weight: Tensor
    pair_bias: Tensor
    columns: Tensor

    def __init__(
        self,
        kernel: str = "linear",
        C: float | None = None,
        *,
        gamma: float | None = None,
        class_weight: str | Mapping[int, float] | None = None,
        pairs: bool = True,
        tol: float = 1e-3,
        trainable: bool = False,
    ) -> None:
        super().__init__()
        self.kernel = check_choice("kernel", kernel, ("linear", *_DISTANCES))
        self.C = None if C is None else check_float("C", C)
        if gamma is not None and kernel not in _EXPONENTIAL:
            raise ValueError(f"only the kernels 'chi2' and 'rbf' have a gamma, got one with {kernel!r}")
        self.gamma = None if gamma is None else check_float("gamma", gamma)
        self.class_weight = _check_class_weight(class_weight)
        self.pairs = check_bool("pairs", pairs)
        self.tol = check_float("tol", tol, high=1)
        self.trainable = trainable
        self.register_fitted("weight", trainable=trainable)
        self.register_fitted("bias", trainable=trainable)
        if kernel != "linear":
            self.register_fitted("support")
        if kernel != "linear" and pairs:
            self.register_fitted("pair_weight", trainable=trainable)
            self.register_fitted("pair_bias", trainable=trainable)
            self.register_fitted("columns", dtype=torch.int64)
        if kernel in _EXPONENTIAL:
            self.register_fitted("fitted_gamma")

    @classmethod
    def from_weights(cls, weight: Any, bias: Any = 0.0, classes: Any = None, *, trainable: bool = False) -> Self:
        """Return the linear model with scores `x @ weight.T + bias`, such as `coef_`, `intercept_` and `classes_` give.

        A single row of weights scores the second of two classes. `classes` default to 0, 1, 2 and so on.
        """
        weight = to_float(torch.atleast_2d(torch.as_tensor(weight)))
        bias = torch.as_tensor(bias, dtype=weight.dtype, device=weight.device).flatten()
        if weight.ndim != 2 or len(bias) not in (1, len(weight)):
            raise ValueError(f"expected weight (C, D) and bias (C,), got {tuple(weight.shape)} and {tuple(bias.shape)}")
        if not (weight.isfinite().all() and bias.isfinite().all()):
            raise ValueError("the weights or biases hold NaN or infinity; train that model again")
        count = max(2, len(weight))
        try:
            labels = torch.arange(count) if classes is None else torch.as_tensor(classes)
        except (TypeError, ValueError):
            raise TypeError(
                "classes must be whole numbers; leave them out, and index the names by the result"
            ) from None
        if labels.shape != (count,) or not labels.eq(labels.long()).all():
            raise ValueError(f"classes must be {count} whole numbers, got {classes!r}")
        svm = cls(trainable=trainable).to(weight.device)
        svm.set_fitted(classes=labels.to(weight.device, torch.int64))
        svm._set_weights(weight, bias.expand(len(weight)))
        return svm

    def forward(self, x: Tensor) -> Tensor:
        x = self._vectors(x, self.weight if self.kernel == "linear" else self.support)
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if self.kernel == "linear":
            return linear(x, weight, bias)

        def scores(rows: Tensor) -> Tensor:
            similarities = self._similarity(_DISTANCES[self.kernel](rows, self.support.to(x.dtype)))
            against_all = linear(similarities, weight, bias)
            if not self.pairs:
                return against_all
            against_one = closest_contests(similarities, self.pair_weight, self.pair_bias, self.columns)
            return against_all.lerp(against_one.to(x.dtype), 2 / 3)

        return map_chunks(scores, x, floats_each=min(self.support.shape[0], 2048))

    def check_size(self, samples: int) -> None:
        if self.kernel != "linear" and samples > MAX_KERNEL_SAMPLES:
            raise ValueError(
                f"a kernel SVM takes at most {MAX_KERNEL_SAMPLES:,} samples, got {samples:,}; use KernelMap and a "
                "linear SVM, which in the program are normalize=kernel_map classifier=linear_svm"
            )

    def _similarity(self, distances: Tensor) -> Tensor:
        return (distances * -self.fitted_gamma).exp() if self.kernel in _EXPONENTIAL else -distances

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        if len(self.classes) < 2:
            raise ValueError(f"an SVM needs at least two classes, got only the label {self.classes.item()}")
        fit = self._fit_linear if self.kernel == "linear" else self._fit_kernel
        self._set_weights(*(each.to(vectors.dtype) for each in fit(vectors, columns)))

    def _fit_linear(self, vectors: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        mean = vectors.mean(0, dtype=torch.float64)
        centered = vectors - mean
        # The variance if each feature had that of the median one, so that one large feature does not silence the rest.
        spreads = torch.linalg.vector_norm(centered, dim=0)[vectors.amax(0) > vectors.amin(0)]
        variance = len(spreads) * spreads.quantile(0.5).item() ** 2 / len(vectors) if len(spreads) else 0.0
        gram = (
            _product_with(centered @ centered.T)
            if len(vectors) <= len(mean)
            else lambda coefficients: centered @ (coefficients.T @ centered).T
        )
        costs = self._costs(columns, variance)
        coefficients, bias = _against_the_rest(gram, columns, costs, self._targets(columns), self.tol)
        weight = coefficients.T @ centered
        return weight, bias - weight @ mean

    def _fit_kernel(self, vectors: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        columns, order = columns.sort(stable=True)
        vectors = vectors[order]
        matrix = self._kernel_matrix(vectors)
        costs = self._costs(columns, (matrix.diagonal().mean() - matrix.mean()).item())
        coefficients, bias = _kernel_machines(matrix, columns, costs, self._targets(columns), tol=self.tol)
        used = coefficients.ne(0).any(1)
        used[0] = True  # Even a constant model keeps a vector, which tells the length of its input.
        if self.pairs:
            if len(self.classes) == 2:  # The one pair has been solved already.
                pair_weight, pair_bias = torch.cat([coefficients, -coefficients], 1), bias.diag(-1) - bias.diag(1)
            else:
                pair_weight, pair_bias = fit_pairs(matrix, columns, costs, tol=self.tol)
            used |= pair_weight.ne(0).any(1)
            pair_weight, pair_bias = pair_weight[used].to(vectors.dtype), pair_bias.to(vectors.dtype)
            self.set_fitted(pair_weight=pair_weight, pair_bias=pair_bias, columns=columns[used])
        self.set_fitted(support=vectors[used])
        return coefficients[used].T, bias

    def _kernel_matrix(self, vectors: Tensor) -> Tensor:
        self.check_size(len(vectors))
        count, length = len(vectors), min(max(len(vectors) // 8, 256), 1024)
        matrix = empty((count, count), vectors, torch.float64)
        for start in range(0, count, length):  # It is symmetric, so each strip begins at the diagonal.
            strip = _DISTANCES[self.kernel](vectors[start:], vectors[start : start + length])
            matrix[start:, start : start + length] = strip
            for place, tile in zip(matrix[start : start + length, start:].split(128, 1), strip.split(128), strict=True):
                place.copy_(tile.T)
        if self.kernel in _EXPONENTIAL:
            self.set_fitted(fitted_gamma=vectors.new_tensor(self.gamma or 2 / _or_one(matrix.mean().item())))
        for rows in matrix.split(chunk_length(4 * count, matrix.device)):
            rows.copy_(self._similarity(rows))
        return matrix

    def _targets(self, columns: Tensor) -> Tensor:
        """Return the classes that get a machine against the rest: each, or the second of two."""
        return torch.arange(1 if len(self.classes) == 2 else 0, len(self.classes), device=columns.device)

    def _costs(self, columns: Tensor, variance: float) -> Tensor:
        return self._class_factors(columns)[columns] * (self.C or _C_A_VARIANCE / _or_one(variance))

    def _class_factors(self, columns: Tensor) -> Tensor:
        sizes = columns.bincount().double()
        if self.class_weight == "balanced":
            return sizes.mean() / sizes
        factors, labels = self.class_weight if isinstance(self.class_weight, dict) else {}, self.classes.tolist()
        if unknown := factors.keys() - labels:
            raise ValueError(f"class_weight names the labels {sorted(unknown)}, which the data lacks; it has {labels}")
        return sizes.new_tensor([factors.get(label, 1.0) for label in labels])

    def _set_weights(self, weight: Tensor, bias: Tensor) -> None:
        if len(weight) == 1:
            weight, bias = torch.cat([-weight, weight]), torch.cat([-bias, bias])
        self.set_fitted(weight=weight, bias=bias)


def _against_the_rest(gram: Gram, columns: Tensor, costs: Tensor, targets: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    signs = 2 * (columns[:, None] == targets).double() - 1
    return squared_hinge(gram, signs, costs[:, None], tol)


@op(cost=300, cpu=Kernel("dual_kernels.against_the_rest"))
def _kernel_machines(
    matrix: Tensor, columns: Tensor, costs: Tensor, targets: Tensor, *, tol: float
) -> tuple[Tensor, Tensor]:
    """Return the coefficients `(N, T)` and the biases of each of the classes `targets` against the rest."""
    return _against_the_rest(_product_with(matrix), columns, costs, targets, tol)


def _or_one(spread: float) -> float:
    """Replace a spread whose inverse would overflow, as that of equal vectors does."""
    return spread if spread > TINY else 1.0


def _product_with(matrix: Tensor) -> Gram:
    # Of the ways to lay out this thin product, BLAS is fastest with both factors in rows.
    return lambda coefficients: linear(coefficients.T.contiguous(), matrix).T


def _check_class_weight(class_weight: object) -> str | dict[int, float] | None:
    if not isinstance(class_weight, Mapping):
        return (
            None
            if class_weight is None
            else check_choice("class_weight, unless a mapping,", class_weight, ["balanced"])
        )
    if not all(str(label).removeprefix("-").isdecimal() for label in class_weight):  # JSON makes strings of keys.
        raise ValueError(f"class_weight must map whole-number labels to factors, got {class_weight!r}")
    return {int(label): check_float("each class weight", factor) for label, factor in class_weight.items()}
