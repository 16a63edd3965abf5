"""The iterations of k-means, whole or a mini-batch at a time.

Each row remembers its cluster, and a centre is always the mean of the rows that name it. Lloyd's algorithm moves the
centres after each pass. The mini-batch form moves them after each batch (the incremental EM of Neal and Hinton 1998):
it has the same fixed points, needs no learning rate, and gets near one in a few passes.

All ranks hold the same rows and share the search. They exchange the labels, which are far fewer bytes than the sums.
"""

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.numerics import is_checkpoint, reduce_by, unit_length
from torchfeat.core.ranks import ALONE, Ranks
from torchfeat.distances.search import search

_WARM_UP = (16, 8, 4)
"""Mini-batch passes begin on a sixteenth of the rows, since the first steps need no precision."""


class Partition:
    """Rows `(N, D)` with optional float64 weights, the cluster of each, and each cluster's running sums."""

    def __init__(
        self, rows: Tensor, weights: Tensor | None, centers: Tensor, spherical: bool, ranks: Ranks = ALONE
    ) -> None:
        self.ranks = ranks
        self.rows, self.weights, self.centers, self.spherical = rows, weights, centers, spherical
        # The last slot takes the rows that have no cluster yet.
        self.labels = torch.full((len(rows),), len(centers), device=rows.device)
        self.sums = centers.new_zeros(len(centers) + 1, rows.shape[1], dtype=torch.float64)
        self.masses, self.members = self.sums.new_zeros(2, len(centers) + 1)

    def optimize(self, *, batch_size: int, incremental: bool, max_iter: int, tol: float) -> None:
        """Make up to `max_iter` passes, until one lowers the error by no more than the fraction `tol`."""
        count = len(self.rows)
        warm_up = [count // part for part in _WARM_UP if incremental and count // part >= batch_size]
        squares = torch.linalg.vector_norm(self.rows, dim=1).double().square()
        total = squares.sum() if self.weights is None else squares @ self.weights
        error = torch.full_like(total, torch.inf)
        for step, end in enumerate([*warm_up, *[count] * max_iter], -len(warm_up)):
            for start in range(0, end, batch_size):
                batch = slice(start, min(start + batch_size, end))
                self.move(batch, self.ranks.share(lambda rows: search(rows, self.centers)[:, 0], self.rows[batch]))
                if incremental or batch.stop == end:
                    self.update_centers()
            if step < 0:
                continue
            previous, error = error, (total - self._explained()).relu()
            due = is_checkpoint(step, self.rows.device) or step in (0, max_iter - 1)
            if due and self.ranks.first(not self._revive() and bool(previous - error <= tol * error)):
                return

    def move(self, which: slice | Tensor, labels: Tensor) -> None:
        """Put the rows `which` into the clusters `labels`."""
        rows, former, slots = self.rows[which], self.labels[which], len(self.sums)
        ones = rows.new_ones(len(rows), dtype=torch.float64)
        weights = ones if self.weights is None else self.weights[which]
        weighted = rows if self.weights is None else rows * weights[:, None]
        for totals, values in ((self.sums, weighted), (self.masses, weights), (self.members, ones)):
            totals += reduce_by(values, labels, slots) - reduce_by(values, former, slots)
        self.labels[which] = labels

    def update_centers(self) -> None:
        """Move each centre to the mean of its rows. One that has none stays."""
        means = self.sums[:-1] / self.masses[:-1, None]
        means = unit_length(means, 1) if self.spherical else means
        self.centers = torch.where(self.members[:-1, None] > 0, means.to(self.centers.dtype), self.centers)

    def _explained(self) -> Tensor:
        """Return by how much the squared error is below that of one centre at the origin."""
        centers = self.centers.double()
        return (centers * (2 * self.sums[:-1] - self.masses[:-1, None] * centers)).sum()

    def _revive(self) -> bool:
        """Give each empty cluster one of the rows that lie farthest from their centres. Tell whether any got one."""
        empty = (self.members[:-1] == 0).nonzero()[:, 0]
        if not len(empty):
            return False
        errors = map_chunks(
            lambda rows, labels: (rows - self.centers[labels]).square().sum(1),
            self.rows,
            self.labels,
            floats_each=2 * self.rows.shape[1],
        )
        # Equal rows would all found the same cluster, so only one row of each error is a candidate.
        ranked, rows = (errors * (self.members[self.labels] > 1)).sort(descending=True, stable=True)
        rounding = (16 * torch.finfo(errors.dtype).eps) ** 2 * self.centers.square().sum(1).max()
        farthest = rows[(ranked > rounding) & (ranked.diff(prepend=ranked[:1] * 2) != 0)][: len(empty)]
        self.move(farthest, empty[: len(farthest)])
        self.update_centers()
        return len(farthest) > 0
