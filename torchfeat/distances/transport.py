"""The earth mover's distance between matched rows, where no sum of terms gives it."""

import functools
import warnings

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks

MAX_TRANSPORT_BINS = 1024

TOLERANCE = 0.01
"""The share by which `sinkhorn` may lie below the exact distance."""

_STEPS_A_ROUND, _MOST_ROUNDS = 40, 100
_RELAXATION = 1.7

_SHARED_RANGE = 256
"""Down to this fraction of the greatest cost, exp(-cost / blur) fits in float64 as it is, and all pairs share it."""


def around_circle(p_running: Tensor, q_running: Tensor) -> Tensor:
    """Return the exact distance on a circle from running sums: the flow across one gap is free, and the median best."""
    flows = p_running - q_running
    return (flows - flows.median(1, keepdim=True).values).abs().sum(1)


def has_shortcuts(costs: Tensor) -> Tensor:
    """Tell whether going by way of a third bin is ever cheaper, as it is for squared distances."""
    detours = _cheapest(-costs.T, torch.ones_like(costs, dtype=torch.bool), costs).T
    return (detours < costs - 1e-6 * costs.max()).any()


def sinkhorn(p: Tensor, q: Tensor, costs: Tensor, shortcuts: Tensor) -> Tensor:
    """Return the distance between distributions `(P, D)` under the ground distances `costs` `(D, D)`.

    Sinkhorn's iteration (Cuturi 2013) runs with ever less blur, until a feasible plan costs at most 1% more than a pair
    of feasible prices pays. The exact distance lies between the two. The result is the second, and the prices are its
    gradient.
    """
    p, q, dtype = _summing_to_one(p.double()), _summing_to_one(q.double()), p.dtype
    with torch.no_grad():
        unit = costs.max().clamp(min=1e-300)
        staying = _staying(p, q, costs, shortcuts)
        sources, targets = (_summing_to_one((each - staying).relu()) for each in (p, q))
        of_p, of_q = _prices(sources, targets, costs / unit)
    return ((((p - staying) * of_p).sum(1) + ((q - staying) * of_q).sum(1)) * unit).relu().to(dtype)


def _summing_to_one(x: Tensor) -> Tensor:
    return x / x.sum(1, keepdim=True)


def _staying(p: Tensor, q: Tensor, costs: Tensor, shortcuts: Tensor) -> Tensor:
    """Return mass that some best plan leaves in place. Close histograms converge much sooner without it."""
    common = p.minimum(q).relu() * (costs.diagonal() == 0).all()
    # Where a detour can be cheaper, mass may pass through a bin, but no more than moves in all.
    return (common - (p - q).relu().sum(1, keepdim=True) * shortcuts).relu()


def _prices(p: Tensor, q: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Return prices f and g with f[i] + g[j] <= costs[i, j] that nearly maximise <f, p> + <g, q>, for costs up to 1."""
    potentials, best = torch.zeros_like(q), torch.zeros(2, *p.shape, dtype=p.dtype, device=p.device)
    lower, upper = torch.zeros_like(p[:, 0]), torch.ones_like(p[:, 0])
    unsettled = (p + q).sum(1).isfinite()
    for halvings in range(3, 24):
        blur, rows = 2.0**-halvings, unsettled.nonzero()[:, 0]
        floats_each = 8 * p.shape[1] * (1 if blur * _SHARED_RANGE >= 1 else p.shape[1])
        iterate = functools.partial(_round, costs=costs, blur=blur)
        for _ in range(_MOST_ROUNDS):
            if not len(rows):
                break
            results = map_chunks(iterate, p[rows], q[rows], potentials[rows], floats_each=floats_each)
            g, planned, misplaced = results[:, :-2], results[:, -2], results[:, -1]
            # Each side's prices are raised as far as the other's allow, which also gives empty bins theirs.
            of_q = _cheapest(_cheapest(g, q[rows] > 0, costs), p[rows] > 0, costs.T)
            prices = torch.stack([_cheapest(of_q, q[rows] > 0, costs), of_q])
            paid = (prices[0] * p[rows]).sum(1) + (prices[1] * q[rows]).sum(1)
            best[:, rows] = prices.where((paid > lower[rows])[:, None], best[:, rows])
            lower[rows], upper[rows] = lower[rows].fmax(paid), upper[rows].fmin(planned + misplaced)
            potentials[rows], unsettled = g, unsettled & (upper - lower > TOLERANCE * lower + 1e-7)
            # Less blur helps a pair only once its plan's own cost, and not the mass that it misplaces, makes the gap.
            rows = rows[unsettled[rows] & (2 * misplaced > planned - lower[rows])]
        if not unsettled.any():
            break
    else:
        warnings.warn("the earth mover's distance may be over 1% too low for these ground distances", stacklevel=2)
    return best[0], best[1]


def _round(p: Tensor, q: Tensor, g: Tensor, costs: Tensor, blur: float) -> Tensor:
    """Iterate from the potentials `g`. Return the new ones, their plan's cost, and that of the mass it leaves over."""
    if blur * _SHARED_RANGE >= 1:
        offset = g.masked_fill(q == 0, -torch.inf).amax(1, keepdim=True)
        kernel, v = (-costs / blur).exp(), ((g - offset) / blur).exp().where(q > 0, 0)
    else:
        reduced = (costs - _cheapest(g, q > 0, costs)[:, :, None] - g[:, None]).relu_()
        offset, kernel, v = g, reduced.mul_(-1 / blur).clamp_(min=-_SHARED_RANGE).exp_(), (q > 0).to(q.dtype)

    def times(vectors: Tensor, matrix: Tensor) -> Tensor:
        return (vectors[:, None] @ matrix)[:, 0]

    def relaxed(old: Tensor, new: Tensor) -> Tensor:
        """Overshoot, which converges several times sooner. Far from the answer it is limited, and so is safe."""
        return new * (new / old).nan_to_num_(1).clamp_(0.7, 1.4).pow_(_RELAXATION - 1)

    u = p / times(v, kernel.mT)
    for _ in range(_STEPS_A_ROUND):
        v = relaxed(v, q / times(u, kernel))
        u = relaxed(u, p / times(v, kernel.mT))
    u = p / times(v, kernel.mT)
    # Thinned where it delivers too much, the plan is feasible once what remains is spread evenly (Altschuler 2017).
    arriving = times(u, kernel)
    thinned = v.minimum(q / arriving)
    left, lacking = (p - u * times(thinned, kernel.mT)).relu(), (q - thinned * arriving).relu()
    planned = (times(u, kernel * costs) * thinned).sum(1, keepdim=True)
    misplaced = (times(left, costs) * lacking).sum(1, keepdim=True) / left.sum(1, keepdim=True).clamp(min=1e-300)
    return torch.cat([(offset + blur * v.log()).where(q > 0, 0), planned, misplaced], 1)


def _cheapest(prices: Tensor, open_bins: Tensor, costs: Tensor) -> Tensor:
    """Return the least of `costs[i, j] - prices[n, j]` over the open bins j."""
    prices = prices.masked_fill(~open_bins, -torch.inf)
    return map_chunks(lambda some: (costs - some[:, None]).amin(2), prices, floats_each=4 * costs.numel())
