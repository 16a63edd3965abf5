"""First centres for k-means."""

import math

import torch
from torch import Tensor

from torchfeat._runtime import chunks, map_chunks
from torchfeat.core.numerics import linear

_POOL_A_CENTER, _LEAST_POOL, _MOST_A_ROUND = 8, 8192, 256

_WORK = 2.5e9
"""The multiplications that seeding may spend on more than two candidates a centre."""


def draw(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw `count` indices in proportion to `weights`, with replacement.

    Unlike `torch.multinomial`, this takes more than 2^24 weights, and weights that are all zero.
    """
    # Summed in integers, since a GPU adds up floats in no fixed order.
    scale = 2.0**61 / weights.sum(dtype=torch.float64).clamp(min=1e-280)
    totals = (weights.double() * scale).long().cumsum(0)
    targets = torch.rand(count, generator=generator, dtype=torch.float64, device=weights.device) * totals[-1]
    return torch.searchsorted(totals, targets.long(), right=True).clamp(max=len(weights) - 1)


def random_centers(rows: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw `count` different rows in proportion to their weights."""
    arrivals = torch.empty_like(weights).exponential_(generator=generator) / weights
    return rows[arrivals.topk(count, largest=False).indices]


def spread_centers(rows: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Choose `count` of the shuffled, centred `rows` by greedy k-means++ (Arthur and Vassilvitskii 2007), in rounds.

    A round draws candidates in proportion to their squared distance from the centres so far, and keeps those that
    lower the error most. It fills an eighth of the open places, so a thousand centres take about forty rounds.
    """
    size = max(_LEAST_POOL, _POOL_A_CENTER * count)
    pool, weights = rows[:size], weights[:size].to(rows.dtype)
    norms = pool.square().sum(1)

    def distances(chosen: Tensor, part: Tensor, norms: Tensor) -> Tensor:
        """Return the squared distances from each row of a part of the pool to the chosen rows."""
        return linear(part, -2 * pool[chosen], pool[chosen].square().sum(1)).add_(norms[:, None])

    def gains_of(candidates: Tensor, errors: Tensor) -> Tensor:
        parts = chunks(weights, errors, pool, norms, floats_each=len(candidates))
        gains = [shares @ (least[:, None] - distances(candidates, *part)).relu_() for shares, least, *part in parts]
        return torch.stack(gains).sum(0)

    def nearest_of(chosen: Tensor) -> Tensor:
        return map_chunks(lambda *part: distances(chosen, *part).amin(1), pool, norms, floats_each=len(chosen)).relu_()

    chosen = [draw(weights, 1, generator)]
    errors = nearest_of(chosen[0])
    missing = count - 1
    trials = min(max(round(_WORK / (len(pool) * count * (pool.shape[1] + 32))), 2), 8)
    while missing:
        wanted = min(math.ceil(missing / 8), _MOST_A_ROUND)
        candidates = draw(errors * weights, trials * wanted + 4, generator)
        gains = gains_of(candidates, errors)
        candidates = candidates[gains.argsort(descending=True, stable=True)]
        # A candidate goes to the back if a better one of this round would be its nearest centre.
        between = linear(-2 * pool[candidates], pool[candidates], norms[candidates]) + norms[candidates, None]
        covered = (between < errors[candidates, None] / 2).tril(-1).any(1)
        chosen.append(candidates[covered.byte().argsort(stable=True)[:wanted]])
        errors = errors.minimum(nearest_of(chosen[-1]))
        missing -= wanted
    return pool[torch.cat(chosen)]
