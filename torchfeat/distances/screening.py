"""Exact nearest neighbours on a CPU from a rounded matrix product, in torch.

A row is settled if the gaps between its best scores exceed what rounding can have done. In any other, the references
in doubt are ranked by their differences from the query. If they are many, a float64 product first thins them out.
"""

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.numerics import linear
from torchfeat.distances.pairing import by_differences
from torchfeat.distances.ranking import smallest

_FEW_FEATURES = 8
"""Up to here neighbours can be very close relative to the data's spread, and float64 costs little."""

_MAX_CANDIDATES = 16
"""With more candidates than this for each neighbour, a float64 product is cheaper than their differences."""


def screened(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Return the indices `(N, k)` of the nearest references. Of equally near ones, the first comes first."""
    if (distances := by_differences(queries, references)) is not None:
        limits = distances.kthvalue(k, 1, keepdim=True).values * (1 + _rounding(queries))
        return _among(distances <= limits, queries, references, k)
    return _by_product(queries, references.double() if queries.shape[1] <= _FEW_FEATURES else references, k)


def _rounding(rows: Tensor) -> float:
    """Bound the error of a sum over the features, relative to the sum of the sizes of its terms."""
    return (rows.shape[1] + 8) * torch.finfo(rows.dtype).eps


def _by_product(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Screen with a product in the type of `references`."""
    origin = references.mean(0).nan_to_num(0, 0, 0)
    centered = references - origin
    # The scores are |x - c|^2 - |x - origin|^2. With small weights, data far from zero keeps most of its precision.
    weight, bias = -2 * centered, (centered * (centered + 2 * origin)).sum(1)
    radius = torch.linalg.vector_norm(centered, dim=1).nan_to_num(0, 0, 0).max().item()
    rounding, reach = _rounding(references) * radius, radius + 2 * torch.linalg.vector_norm(origin).item()

    def of_chunk(rows: Tensor) -> Tensor:
        rows = rows.to(references.dtype)
        scores = linear(rows, weight, bias)
        doubt = torch.linalg.vector_norm(rows, dim=1, keepdim=True).mul_(2 * rounding).add_(rounding * reach)
        found = smallest(scores, k=k)
        best = scores.gather(1, found)
        following = scores.scatter_(1, found, torch.inf).amin(1, keepdim=True)
        if len(unsettled := (best.diff(dim=1, append=following) <= doubt).any(1).nonzero()[:, 0]):
            scores.scatter_(1, found, best)
            candidates = scores[unsettled] <= best[unsettled, k - 1 : k] + doubt[unsettled]
            if references.dtype != torch.float64 and candidates.sum() > _MAX_CANDIDATES * k * len(unsettled):
                found[unsettled] = _by_product(rows[unsettled], references.double(), k)
            else:
                found[unsettled] = _among(candidates, rows[unsettled], references, k)
        return found

    return map_chunks(of_chunk, queries, floats_each=max(len(references), queries.shape[1] // 4))


def _among(candidates: Tensor, queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Rank the references that a mask `(N, M)` leaves, by differences in float64."""
    candidates[:, :k] = True  # So that a query of NaN has some.
    rows, columns = candidates.nonzero().unbind(1)
    distances = map_chunks(
        lambda rows, columns: (references[columns].double() - queries[rows]).square().sum(1),
        rows,
        columns,
        floats_each=4 * queries.shape[1],
    )
    by_distance = distances.argsort(stable=True)
    ranked = columns[by_distance[rows[by_distance].argsort(stable=True)]]
    starts = torch.searchsorted(rows.contiguous(), torch.arange(len(queries), device="cpu"))
    return ranked[starts[:, None] + torch.arange(k, device="cpu")]
