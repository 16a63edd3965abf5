"""The smallest few scores of each row."""

import numpy as np
import torch
from torch import Tensor

from torchfeat._runtime import Kernel, is_plain, op

_FEW = 13


def _is_few(scores: Tensor, *, k: int) -> bool:
    return k <= _FEW


def _by_numpy(scores: Tensor, *, k: int) -> Tensor | None:
    """NumPy's arg-min is vectorised and torch's is not: five passes of it take a third of the time of `topk`."""
    if not (scores.is_cpu and is_plain(scores) and _is_few(scores, k=k)):
        return None
    values = scores.detach().contiguous().numpy()
    if k == 1:
        return torch.from_numpy(values.argmin(1))[:, None]
    rows, columns, taken = np.arange(len(values)), np.empty((k, len(values)), np.int64), []
    for rank in range(k):
        columns[rank] = values.argmin(1)
        if rank + 1 < k:
            taken.append(values[rows, columns[rank]])
            values[rows, columns[rank]] = np.inf
    for rank in reversed(range(k - 1)):  # Putting them back is far cheaper than working on a copy.
        values[rows, columns[rank]] = taken[rank]
    return torch.from_numpy(columns.T.copy())


@op(cost=0.5, eager=_by_numpy, cpu=Kernel("ranking_kernels.smallest", when=_is_few))
def smallest(scores: Tensor, *, k: int) -> Tensor:
    """Return the columns of the `k` smallest of each row of `(N, M)`, in order."""
    return scores.argmin(1, keepdim=True) if k == 1 else scores.topk(k, largest=False).indices
