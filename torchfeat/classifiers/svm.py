"""Support vector machines: one class against the rest, with the squared hinge loss and an unpenalised bias.

Each class minimises |w|^2 / 2 + C * sum of weight * max(0, 1 - y f(x))^2, which is `LinearSVC`'s objective.
"""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from torchfeat.classifiers.classifier import Classifier
from torchfeat.classifiers.newton import Gram, squared_hinge
from torchfeat.core.checks import check_choice, check_float
from torchfeat.core.chunks import map_chunks
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import linear
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import MEASURES, squared_euclidean

MAX_KERNEL_SAMPLES = 25_000
"""The kernel matrix of this many takes 5 GB."""

_C_A_VARIANCE = 4.0

# Terms of a kernel that depend on one vector alone cancel in the solver, so minus a distance serves as an additive one.
_DISTANCES = {
    "intersection": lambda a, b: MEASURES["l1"](a, b) / 2,
    "additive_chi2": MEASURES["chi2"],
    "chi2": MEASURES["chi2"],
    "rbf": squared_euclidean,
}
_EXPONENTIAL = ("chi2", "rbf")


class SVM(Classifier):
    """A support vector classifier. Two classes give two columns as well, -f and f.

    Args:
        kernel: `"linear"`; `"intersection"`, the sum of min(a, b); `"additive_chi2"`, the sum of 2 a b / (a + b);
            `"chi2"`, exp(-gamma * the chi-square distance); or `"rbf"`, exp(-gamma |a - b|^2). All are exact.
        C: The cost of a margin violation. The default is 4 over the data's variance in the kernel's space, so scaling
            all features alike changes nothing.
        gamma: The default is 2 over the mean distance between training vectors, as scikit-learn's `"scale"` nearly is.
        class_weight: `"balanced"` gives each class the same total cost. A mapping from labels to factors does as it says.
        tol: How near to its least value the objective must come, as a fraction.
        trainable: Make `weight` and `bias` parameters.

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

    def __init__(
        self,
        kernel: str = "linear",
        C: float | None = None,
        *,
        gamma: float | None = None,
        class_weight: str | Mapping[int, float] | None = None,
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
        self.tol = check_float("tol", tol, high=1)
        self.trainable = trainable
        self.register_fitted("weight", trainable=trainable)
        self.register_fitted("bias", trainable=trainable)
        if kernel != "linear":
            self.register_fitted("support")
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
            return linear(self._similarity(_DISTANCES[self.kernel](rows, self.support.to(x.dtype))), weight, bias)

        return map_chunks(scores, x, floats_each=min(self.support.shape[0], 2048))

    def _similarity(self, distances: Tensor) -> Tensor:
        return (distances * -self.fitted_gamma).exp() if self.kernel in _EXPONENTIAL else -distances

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        if len(self.classes) < 2:
            raise ValueError(f"an SVM needs at least two classes, got only the label {self.classes.item()}")
        signs = 2.0 * (columns[:, None] == torch.arange(len(self.classes), device=columns.device)).double() - 1
        signs = signs[:, 1:] if len(self.classes) == 2 else signs
        gram, variance = _linear_gram(vectors) if self.kernel == "linear" else self._kernel_gram(vectors)
        costs = self._class_factors(columns)[columns, None] * (self.C or _C_A_VARIANCE / (variance or 1.0))
        coefficients, bias = squared_hinge(gram, signs, costs, self.tol)
        if self.kernel == "linear":
            pieces = zip(coefficients.split(1024), vectors.split(1024), strict=True)
            weight = torch.stack([some.T @ rows.double() for some, rows in pieces]).sum(0)
            bias = bias - weight @ vectors.mean(0, dtype=torch.float64)
        else:
            used = coefficients.ne(0).any(1) | (columns == 0)
            weight = coefficients[used].T
            self.set_fitted(support=vectors[used])
        self._set_weights(weight.to(vectors.dtype), bias.to(vectors.dtype))

    def _kernel_gram(self, vectors: Tensor) -> tuple[Gram, float]:
        """Return the product with the kernel matrix, and the data's variance in the kernel's space."""
        if len(vectors) > MAX_KERNEL_SAMPLES:
            raise ValueError(
                f"a kernel SVM takes at most {MAX_KERNEL_SAMPLES:,} samples, got {len(vectors):,}; "
                "use KernelMap and a linear SVM"
            )
        matrix = _DISTANCES[self.kernel](vectors, vectors).double()
        if self.kernel in _EXPONENTIAL:
            self.set_fitted(fitted_gamma=vectors.new_tensor(self.gamma or 2 / (matrix.mean().item() or 1.0)))
        for rows in matrix.split(1024):
            rows.copy_(self._similarity(rows))
        return _product_with(matrix), (matrix.diagonal().mean() - matrix.mean()).item()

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


def _product_with(matrix: Tensor) -> Gram:
    # Of the ways to lay out this thin product, BLAS is fastest with both factors in rows.
    return lambda coefficients: linear(coefficients.T.contiguous(), matrix).T


def _linear_gram(vectors: Tensor) -> tuple[Gram, float]:
    """Return the product with X X' for the centred vectors X, through the smaller matrix, and their typical variance.

    That is the total if each feature varied as the median one does, so one large feature does not silence the rest.
    """
    centered = vectors - vectors.mean(0, dtype=torch.float64)
    varying = torch.linalg.vector_norm(centered, dim=0)[vectors.amax(0) > vectors.amin(0)]
    variance = len(varying) * varying.median().item() ** 2 / len(vectors) if len(varying) else 0.0
    if len(vectors) <= vectors.shape[1]:
        return _product_with(centered @ centered.T), variance
    return lambda coefficients: centered @ (coefficients.T @ centered).T, variance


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
