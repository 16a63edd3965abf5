"""One PCA for each element of a batch, inside a network's forward pass.

The derivative of eigenvector j holds a term 1 / (value j - value i) for every other i, which is why that of `eigh` is
infinite at repeated values. Such a term only turns the two vectors within their common eigenspace, where any basis is
as good as another, so it is left out here. Gradients of what does not depend on that basis stay exact.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import is_plain, map_chunks
from torchfeat.core.checks import check_bool, check_int, check_tensor
from torchfeat.core.layout import to_float
from torchfeat.core.normalize import without_mean
from torchfeat.core.numerics import no_autocast
from torchfeat.core.stage import Stage
from torchfeat.subspace.solvers import signs

_TINY = 1e-14
"""Variances below this count as none, which bounds the gradients of whitening."""


class Decomposition(NamedTuple):
    """The PCA of each of B sets of N samples. A set is approximately `projections @ components + mean[:, None]`."""

    mean: Tensor
    """`(B, D)`."""
    components: Tensor
    """`(B, k, D)`, orthonormal, but 0 where the set has no variance left."""
    explained_variance: Tensor
    """`(B, k)`, from the largest down."""
    projections: Tensor
    """`(B, N, k)`, not whitened."""


class BatchPCA(Stage):
    """Project each set of a batch onto its own principal axes: `(B, N, D)` to `(B, N, k)`. It has nothing to fit.

    Features are on the last axis here, as a transformer's tokens have them. Values and signs are those of `PCA`.

    Args:
        n_components: How many axes to keep. `None` keeps as many as there are samples or features.
        whiten: Give each output variance 1 in its set. Directions without variance output 0.

    Example:
        >>> tokens = torch.rand(8, 196, 64, requires_grad=True)
        >>> BatchPCA(3)(tokens).shape, BatchPCA(3).decompose(tokens).components.shape
        (torch.Size([8, 196, 3]), torch.Size([8, 3, 64]))
    """

    def __init__(self, n_components: int | None = None, *, whiten: bool = False) -> None:
        super().__init__()
        self.n_components = None if n_components is None else check_int("n_components", n_components)
        self.whiten = check_bool("whiten", whiten)

    def forward(self, x: Tensor) -> Tensor:
        self._count(x)

        def project(sets: Tensor) -> Tensor:
            _, _, variances, projections = self._decompose(sets)
            return projections * _inverse_root(variances)[:, None] if self.whiten else projections

        return map_chunks(project, x, floats_each=2 * x.shape[1] * x.shape[2]).to(self.result_type(x))

    def decompose(self, x: Tensor) -> Decomposition:
        """Return each set's mean, components, variances and projections, all differentiable."""
        return Decomposition(*(each.to(self.result_type(x)) for each in self._decompose(x)))

    def _decompose(self, x: Tensor) -> Decomposition:
        count, (_, samples, features) = self._count(x), x.shape
        values = to_float(x, self.working_type(x))
        centered, degrees = without_mean(values, 1), max(samples - 1, 1)
        with no_autocast(x.device):
            if samples > features:
                variances, axes = _leading(centered.mT @ centered / degrees, count)
            else:
                variances, mixtures = _leading(centered @ centered.mT / degrees, count)
                axes = mixtures @ centered * _inverse_root(variances * degrees)[..., None]
            axes = axes * (signs(axes) * (variances > 0)[..., None])
            return Decomposition(values[:, 0] - centered[:, 0], axes, variances, centered @ axes.mT)

    def _count(self, x: Tensor) -> int:
        check_tensor(self, x)
        if x.ndim != 3 or not x.shape[1] or not x.shape[2]:
            raise ValueError(
                f"BatchPCA expects sets (B, N, D), got shape {tuple(x.shape)}; a map becomes one by .flatten(2).mT"
            )
        most = min(x.shape[1], x.shape[2])
        if self.n_components is not None and self.n_components > most:
            raise ValueError(
                f"BatchPCA can find at most {most} components in {x.shape[1]} samples of {x.shape[2]} features, "
                f"but {self.n_components} are asked for; lower n_components"
            )
        return self.n_components or most


def _leading(matrices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the largest eigenvalues `(B, k)` of covariances, with 0 for those in rounding, and vectors `(B, k, n)`."""
    fixed = matrices.detach()
    values, vectors = torch.linalg.eigh(fixed.nan_to_num(0, 0, 0))  # One bad set must not cost the others their result.
    values, vectors = values.flip(1), vectors.flip(2)
    rounding = ((16 + 2 * matrices.shape[1] ** 0.5) * torch.finfo(values.dtype).eps * values[:, :1]).clamp(min=_TINY)
    if not is_plain(matrices):
        leading, axes = _perturbed(values, vectors, matrices - fixed, count, rounding)
    else:
        leading, axes = values[:, :count], vectors[..., :count]
    return leading * (values[:, :count] > rounding), axes.mT


def _perturbed(values: Tensor, vectors: Tensor, change: Tensor, count: int, rounding: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first eigenpairs of a matrix plus `change`, by perturbation theory to the second order.

    The change is zero, so this alters no value. It gives autograd the first and second derivatives, in every mode.
    """
    gaps = values[:, None, :count] - values[..., None]
    apart = gaps.abs() > rounding[..., None]
    gains = apart / gaps.where(apart, 1.0)
    coupling = vectors.mT @ (change @ vectors[..., :count])
    shifts, first = coupling.diagonal(0, 1, 2), gains * coupling
    turned = vectors @ first
    second = gains * (vectors.mT @ (change @ turned) - first * shifts[:, None])
    shortened = vectors[..., :count] * (1 - first.square().sum(1, keepdim=True) / 2)
    return values[:, :count] + shifts + (coupling * first).sum(1), shortened + turned + vectors @ second


def _inverse_root(variances: Tensor) -> Tensor:
    return variances.where(variances > 0, 1.0).rsqrt() * (variances > 0)
