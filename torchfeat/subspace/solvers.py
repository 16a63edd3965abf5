"""Principal axes of a stream of rows, by the method that suits its shape."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchfeat.core.checks import check_features
from torchfeat.core.statistics import moments


class Spectrum(NamedTuple):
    """The count of some rows, their mean `(D,)`, their variances `(r,)` from the largest down, and axes `(r, D)`."""

    samples: int
    mean: Tensor
    variances: Tensor
    axes: Tensor
    dtype: torch.dtype
    """The type of the rows. The rest is float64."""


def principal_axes(batches: Iterator[Tensor]) -> Spectrum:
    """Decompose batches of rows. Memory is that of the rows or of a D x D matrix, whichever is less.

    Variances that rounding could explain are 0. Each axis has its largest entry positive.
    """
    held: list[Tensor] = []
    samples = 0
    for rows in batches:
        check_features("fit", rows, held[0].shape[1] if held else None)
        samples += len(rows)
        if samples >= rows.shape[1]:
            samples, mean, scatter, dtype = moments(itertools.chain(held, [rows], batches))
            energies, axes = torch.linalg.eigh(scatter)
            energies, axes = energies.flip(0), axes.T.flip(0)
            break
        held.append(rows.clone())
    else:
        dtype, centered = held[0].dtype, torch.cat(held).double()
        mean = centered.mean(0)
        _, singular_values, axes = torch.linalg.svd(centered.sub_(mean), full_matrices=False)
        energies = singular_values.square()
    variances = energies / max(samples - 1, 1)
    return Spectrum(samples, mean, _without_rounding(variances, axes, mean, dtype), _fix_signs(axes), dtype)


def _without_rounding(variances: Tensor, axes: Tensor, mean: Tensor, dtype: torch.dtype) -> Tensor:
    """Zero the variances below the rounding of the stored values along each axis, or of the decomposition."""
    weights = axes.square()
    mean_squares = mean.square() + variances.relu() @ weights
    of_values = torch.finfo(dtype).eps ** 2 * (weights @ mean_squares)
    of_solver = torch.finfo(torch.float64).eps * len(mean) * variances[0]
    return variances * (variances > of_values + of_solver)


def _fix_signs(axes: Tensor) -> Tensor:
    # The first entry near the largest decides, so that rounding cannot flip an axis such as (1, -1).
    sizes = axes.abs()
    decisive = (sizes >= sizes.amax(1, keepdim=True) * (1 - 1e-6)).byte().argmax(1, keepdim=True)
    return axes * axes.gather(1, decisive).sign()
