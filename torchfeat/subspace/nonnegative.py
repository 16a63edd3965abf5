"""Non-negative least squares for many rows at once: the w >= 0 that minimises w G w' / 2 - b w'.

It is solved by ADMM, where a step is one matrix product for all rows and components (Huang, Sidiropoulos and Liavas
2016). Its state is a single array, whose positive part is w and whose negative part is the bounds' scaled multipliers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def improve(state: Tensor, gram: Tensor, overlaps: Tensor, stiffness: Tensor | float, steps: int) -> Tensor:
    """Take some steps from `state` `(N, k)`, for G `(k, k)` and b `(N, k)`. Stiffer steps are shorter and safer."""
    penalties = stiffness * gram.diagonal().clamp(min=1e-12 * gram.trace() + 1e-30)
    inverse = torch.linalg.inv_ex((gram + penalties.diag()).double()).inverse.to(gram.dtype)
    pull, carry = overlaps @ inverse, penalties[:, None] * inverse
    for _ in range(steps):
        state = torch.addmm(pull, state.abs(), carry).add_(state.clamp(max=0))
    return state


def solve(gram: Tensor, overlaps: Tensor) -> Tensor:
    """Return w `(N, k)` after a fixed number of steps, so that it is a continuous function of G and b.

    Each stiffness damps the error along other eigenvectors of G, so they take turns. The weights are then right to
    about 1e-5, except along combinations of the components that nearly cancel, where they hardly matter.
    """
    state, before = torch.zeros_like(overlaps), 1.0
    for stiffness in (0.2, 0.02, 1.0) * 3:
        state = improve(F.leaky_relu(state, before / stiffness), gram, overlaps, stiffness, steps=8)
        before = stiffness
    return state.relu()
