"""A kernel machine for each pair of classes.

`weight[m, j]` is the coefficient of vector m in the contest of its own class with class j. So the machine of classes i
and j is f(x) = s[i, j] - s[j, i] + bias[i, j], where s[i, j] sums `weight[m, j] * K(x, m)` over the m of class i.
"""

import torch
from torch import Tensor

from torchfeat._runtime import Kernel, chunk_length, map_chunks, op
from torchfeat.classifiers.newton import squared_hinge
from torchfeat.core.numerics import reduce_by


@op(cost=300, cpu=Kernel("dual_kernels.in_pairs"))
def fit_pairs(matrix: Tensor, columns: Tensor, costs: Tensor, *, tol: float) -> tuple[Tensor, Tensor]:
    """Return `weight` `(N, C)` and `bias` `(C, C)`, given the kernel matrix and each vector's cost and class.

    The vectors are sorted by class.
    """
    sizes = columns.bincount()
    starts, count = sizes.cumsum(0) - sizes, len(sizes)
    pairs = torch.triu_indices(count, count, 1, device=sizes.device)
    lengths, order = sizes[pairs].sum(0).sort(descending=True, stable=True)
    weight, bias = matrix.new_zeros(len(matrix), count), matrix.new_zeros(count, count)
    done = 0
    while done < len(order):
        # Pairs of about one size are solved together, padded with samples that cost nothing.
        place = torch.arange(int(lengths[done]), device=sizes.device)[:, None]
        first, second = pairs[:, order[done : done + chunk_length(len(place) ** 2, matrix.device)]]
        in_first, inside = place < sizes[first], place < sizes[first] + sizes[second]
        samples = (place + torch.where(in_first, starts[first], starts[second] - sizes[first])) * inside
        blocks, signs = matrix[samples.T[:, :, None], samples.T[:, None]], 2 * in_first.double() - 1
        coefficients, offsets = squared_hinge(
            lambda some, blocks=blocks: (some.T.contiguous()[:, None] @ blocks)[:, 0].T,  # type: ignore[misc]
            signs,
            costs[samples] * inside,
            tol,
        )
        weight[samples[inside], torch.where(in_first, second, first)[inside]] = (coefficients * signs)[inside]
        bias[first, second], bias[second, first] = offsets, -offsets
        done += len(first)
    return weight, bias


@op()
def closest_contests(similarities: Tensor, weight: Tensor, bias: Tensor, columns: Tensor) -> Tensor:
    """Return each class's score `(B, C)` against its strongest rival, given K `(B, M)` to vectors of those classes."""
    itself = torch.eye(bias.shape[0], dtype=torch.bool, device=bias.device)

    def scores(rows: Tensor) -> Tensor:
        sums = reduce_by(rows.T[:, :, None] * weight[:, None], columns, bias.shape[0]).transpose(0, 1)
        return (sums - sums.transpose(1, 2) + bias).masked_fill(itself, torch.inf).amin(2)

    return map_chunks(scores, similarities, floats_each=weight.numel())
