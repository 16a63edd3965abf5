"""The leading eigenvectors of a large matrix by the block Lanczos method, from a random start.

A randomised SVD multiplies one block by the matrix again and again, and keeps the last result. This keeps all of them
as a basis (Musco and Musco 2015). It needs half the products, and its progress tells when it has converged.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat.core.numerics import linear

_STEPS = 16


def leading_eigenvectors(
    multiply: Callable[[Tensor], Tensor], start: Tensor, count: Callable[[Tensor], int], rank: int
) -> tuple[Tensor, Tensor] | None:
    """Return eigenvalues `(k,)` from the largest down and eigenvectors `(k, D)`, or None if they cannot be trusted.

    It ends when each value is steady to half the digits of its type, or after 16 steps. Only a flat spectrum takes so
    long, and there the vectors found explain nearly as much as the true ones.

    Args:
        multiply: Multiplies rows `(b, D)` by a positive semi-definite matrix.
        start: Random rows `(b, D)`.
        count: Tells k from the eigenvalues so far.
        rank: The most that the matrix can have.
    """
    width, rounding = len(start), torch.finfo(start.dtype).eps
    most = min(_STEPS, rank // width) * width
    basis = start.new_empty(most, start.shape[1])
    projected = start.new_zeros(most, most, dtype=torch.float64)
    block, before = _orthonormal(multiply(start)), projected.new_zeros(0)
    for size in range(width, most + 1, width):
        basis[size - width : size] = block
        image, known = multiply(block), basis[:size]
        overlaps = linear(known, image).T
        projected[size - width : size, :size] = overlaps
        values = torch.linalg.eigvalsh(projected[:size, :size]).flip(0)
        kept = count(values)
        if size == most or (kept <= len(before) and (before[:kept] >= (1 - rounding**0.5) * values[:kept]).all()):
            break
        # Twice, since what is left after the first time can be mostly rounding.
        block = _orthonormal(image - overlaps @ known)
        block, before = _orthonormal(block - linear(known, block).T @ known), values
    values = values[:kept]
    is_early, is_in_rounding = size == most < 3 * kept, values[-1] < 10 * rounding * values[0]
    # A block finds at most as many copies of one eigenvalue as it has rows, so after that many there may be more.
    is_repeated = kept > width and (values[: 1 - width] <= 1.001 * values[width - 1 :]).any()
    if is_early or is_in_rounding or is_repeated:
        return None
    vectors = torch.linalg.eigh(projected[:size, :size]).eigenvectors[:, -kept:].flip(1)
    return values, (vectors.T.to(known.dtype) @ known).double()


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.T).Q.T
