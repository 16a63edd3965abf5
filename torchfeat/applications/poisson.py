"""Blending in the gradient domain (Perez, Gangnet and Blake 2003).

The image that has a source's gradients inside a region, and meets a target around it, is the source plus a membrane:
the solution of Laplace's equation whose boundary values are target - source. Nothing flows across the image's border.
The solver is conjugate gradients with a multigrid cycle as its preconditioner, so even a large region takes few steps.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_STEPS, _TOLERANCE = 100, 1e-5

_DAMPING = 0.2
"""A step of Jacobi's method, over the Laplacian's diagonal of 4, times the 0.8 that smooths best."""


def bounds(mask: Tensor, margin: int) -> tuple[slice, slice]:
    """Return the rows and columns of the box around a mask that is not empty, widened as far as the image allows."""
    rows, columns = (mask.any(1 - axis).nonzero()[:, 0] for axis in (0, 1))
    return (
        slice(max(int(rows[0]) - margin, 0), min(int(rows[-1]) + margin + 1, mask.shape[0])),
        slice(max(int(columns[0]) - margin, 0), min(int(columns[-1]) + margin + 1, mask.shape[1])),
    )


def blend(target: Tensor, source: Tensor, region: Tensor) -> Tensor:
    """Return `target` `(C, H, W)` with the gradients of `source` inside `region` `(H, W)`."""
    return torch.where(region, source + membrane(target - source, region), target)


def membrane(values: Tensor, region: Tensor) -> Tensor:
    """Replace `values` `(C, H, W)` inside `region`, which leaves out some pixel, by the mean of their neighbours."""
    filled = values.masked_fill(region, 0)
    rows, columns = bounds(region, 1)
    known, inside = filled[:, rows, columns], region[None, rows, columns].to(values.dtype)
    known += _solve(-_laplacian(known) * inside, inside)
    return filled


def _solve(residual: Tensor, inside: Tensor) -> Tensor:
    levels = [inside]
    while max(levels[-1].shape) > 2:  # A coarse cell is unknown only if all its pixels are.
        levels.append(-F.max_pool2d(-levels[-1], 2, ceil_mode=True))
    solution, direction = torch.zeros_like(residual), _cycle(residual, levels)
    first = size = (residual * direction).sum()
    for _ in range(_MOST_STEPS):
        if size <= first * _TOLERANCE**2:
            break
        change = _laplacian(direction) * inside
        step = size / (direction * change).sum()
        solution, residual = solution + step * direction, residual - step * change
        improved = _cycle(residual, levels)
        former, size = size, (residual * improved).sum()
        direction = improved + size / former * direction
    return solution


def _cycle(residual: Tensor, levels: list[Tensor]) -> Tensor:
    """Solve roughly: smooth, correct on a grid of half the size, and smooth again."""
    inside, coarser = levels[0], levels[1:]

    def left_by(guess: Tensor) -> Tensor:
        return (residual - _laplacian(guess)).mul_(inside)

    guess = _DAMPING * residual * inside
    guess.add_(left_by(guess), alpha=_DAMPING)
    if coarser:
        correction = _cycle(F.avg_pool2d(left_by(guess), 2, ceil_mode=True, divisor_override=1), coarser)
        guess += F.interpolate(correction[None], scale_factor=2)[0, :, : inside.shape[1], : inside.shape[2]]
    for _ in range(2):
        guess.add_(left_by(guess), alpha=_DAMPING)
    return guess


def _laplacian(x: Tensor) -> Tensor:
    """Return by how much each pixel exceeds its neighbours, summed over those that it has."""
    padded = F.pad(x, (1, 1, 1, 1), "replicate")
    return (
        (4 * x)
        .sub_(padded[:, :-2, 1:-1])
        .sub_(padded[:, 2:, 1:-1])
        .sub_(padded[:, 1:-1, :-2])
        .sub_(padded[:, 1:-1, 2:])
    )
