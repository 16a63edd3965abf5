"""Kernel machines on a CPU, by changing two coefficients at a time.

A step reads two rows of the matrix, where one of `newton` reads all. So this is far quicker where few samples become
support vectors. It reaches the same objective within the same tolerance, or gives up and leaves the work to `newton`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.fusion import kernels


def by_rows(
    matrix: Tensor, columns: Tensor, costs: Tensor, tol: float, contests: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Solve `contests` `(M, 2)` for samples that are sorted by class, or return None.

    A contest is two classes, of which the first is positive, or one class twice, against the rest. The result is each
    sample's coefficient `(N, C)` by the other class of a pair, or by the class against the rest, and the biases `(M,)`.
    """
    if not (fast := kernels(f"{__name__}_kernels", matrix, nanoseconds=300 * matrix.numel())):
        return None
    starts = F.pad(columns.bincount().cumsum(0), (1, 0))
    weight, biases = matrix.new_zeros(len(matrix), len(starts) - 1), matrix.new_full((len(contests),), torch.nan)
    fast.solve(matrix, starts, contests.contiguous(), costs, tol, weight, biases)
    return None if biases.isnan().any() else (weight, biases)
