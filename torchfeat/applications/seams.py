"""Where to cut between two images: the cheapest closed seam, as a minimum cut of the pixel grid (Kwatra et al. 2003).

The maximum flow is SciPy's, which is imported at the first call and runs on the CPU.
"""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 64
"""Capacities are whole numbers. This many of them make the mean cost."""


def cheapest_region(costs: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    """Return the region `(H, W)` that holds `inside`, avoids `outside`, and has the cheapest outline.

    Parting two neighbours costs the sum of their `costs`, and the image's border is free. Of equally cheap regions
    the smallest is taken.
    """
    from scipy.sparse import csgraph, csr_array

    free = (~inside & ~outside).cpu().numpy()
    source, sink = (count := int(free.sum())), count + 1
    nodes = np.where(inside.cpu().numpy(), source, sink)
    nodes[free] = np.arange(count)
    if not count:
        return inside
    values = costs.cpu().double().numpy()
    values = (values * (_LEVELS / max(values[free].mean(), 1e-12))).clip(0, 64 * _LEVELS).round().astype(np.int32) + 1

    def pairs(grid: np.ndarray) -> np.ndarray:
        return np.concatenate([[grid[:-1].ravel(), grid[1:].ravel()], [grid[:, :-1].ravel(), grid[:, 1:].ravel()]], 1)

    ends = pairs(nodes)
    is_edge = ends[0] != ends[1]
    one_way = csr_array((pairs(values).sum(0, np.int32)[is_edge], ends[:, is_edge]), (count + 2, count + 2))
    graph = one_way + one_way.T
    unsaturated = graph - csgraph.maximum_flow(graph, source, sink).flow > 0
    reached = csgraph.breadth_first_order(unsaturated, source, return_predecessors=False)
    return torch.from_numpy(np.isin(nodes, reached)).to(inside.device)
