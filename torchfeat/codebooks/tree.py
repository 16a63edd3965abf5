"""A vocabulary tree: hierarchical k-means (Nister and Stewenius 2006), searched along several paths at once.

Node i of a level has the children b i to b i + b - 1 on the next, and the leaves are the words. All nodes of a level
are split together, so nothing loops over nodes. A node that no training row reached is empty: it lies on its parent,
and a search takes it only for want of others.
"""

import torch
from torch import Tensor

from torchfeat.codebooks.codebook import MAX_WORDS, Clustering
from torchfeat.codebooks.groups import distances_in_groups, map_searches
from torchfeat.core.checks import check_int
from torchfeat.core.numerics import reduce_by
from torchfeat.core.streams import Stream
from torchfeat.distances.ranking import smallest


class VocabularyTree(Clustering):
    """`branching ** depth` words, of which a search looks at about `branching * depth * width`.

    It stands in for `KMeans` under any encoder. `predict` searches the tree, and `forward` gives the distances to all
    words.

    Args:
        branching: The children of a node.
        depth: The levels below the root.
        width: How many nodes of each level a search keeps. 1 is the greedy descent, and `branching ** (depth - 1)` is
            exact. It can be changed after `fit`.
        measure: `"euclidean"`, or `"cosine"`, which clusters directions.
        max_iter: The passes of k-means on each level.
        max_samples: `fit` uses a uniform sample of at most this many rows, so its memory is bounded. The default is 16
            a word, and at least 131,072.
        seed: Decides the sample and the first centres.
        trainable: Make `centers` a parameter. The nodes above them stay where they are.

    Attributes:
        centers: `(K, D)`, the leaves.
        nodes: The centres of the other levels, from the top down.
        counts: How many training rows each node has, and after those each leaf.

    Example:
        >>> points = torch.tensor([[0.0], [1.0], [10.0], [11.0]])
        >>> tree = VocabularyTree(2, 2).fit(points)
        >>> tree.centers[tree.predict(torch.tensor([[9.0]]))]
        tensor([[10.]])
    """

    nodes: Tensor
    counts: Tensor
    _rows_a_word = 16

    def __init__(
        self,
        branching: int = 16,
        depth: int = 3,
        width: int = 4,
        *,
        measure: str = "euclidean",
        max_iter: int = 10,
        max_samples: int | None = None,
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        branching, depth = check_int("branching", branching, 2, 1024), check_int("depth", depth, 2, 20)
        if branching**depth > MAX_WORDS:
            raise ValueError(f"a tree has at most {MAX_WORDS:,} words, got {branching} ** {depth}; lower the depth")
        super().__init__(branching**depth, measure, max_samples, seed, trainable)
        self.branching, self.depth, self.width = branching, depth, check_int("width", width)
        self.max_iter = check_int("max_iter", max_iter, high=10**6)
        self._sizes = [branching ** (level + 1) for level in range(depth)]
        self.register_fitted("nodes")
        self.register_fitted("counts", dtype=torch.int64)

    def nearest(self, rows: Tensor, k: int) -> Tensor:
        width = max(check_int("width", self.width), -(-k // self.branching))
        levels = [*self.nodes.split(self._sizes[:-1]), self.embed(self.centers)]
        children = [self._children(counts > 0) for counts in self.counts.split(self._sizes)]

        def descend(rows: Tensor) -> Tensor:
            rows, kept = self.embed(rows), torch.zeros_like(rows[:, :1], dtype=torch.int64)
            for level, (centers, members) in enumerate(zip(levels, children, strict=True), 1):
                distances = distances_in_groups(rows, centers, members, kept).flatten(1)
                best = smallest(distances, k=k if level == self.depth else min(width, distances.shape[1]))
                kept = kept.gather(1, best // self.branching) * self.branching + best % self.branching
            return kept

        return map_searches(descend, rows, min(width * self.branching, self.n_clusters))

    def _children(self, is_filled: Tensor) -> Tensor:
        """Return the children `(parents, branching)` of each node of the level above, with -1 for an empty one."""
        return torch.where(is_filled, torch.arange(len(is_filled), device=is_filled.device), -1).view(
            -1, self.branching
        )

    def _fit(self, stream: Stream) -> None:
        rows = self.embed(self._sample(stream))
        generator = self._generator(rows)
        rows = rows.index_select(0, self._random_order(rows, generator))
        centers, parents = rows.mean(0, keepdim=True), torch.zeros_like(rows[:, 0], dtype=torch.int64)
        levels, counts = [], []
        for _ in range(self.depth):
            parents, order = parents.sort(stable=True)
            rows = rows.index_select(0, order)
            centers, parents = self._split(rows, parents, centers, generator)
            levels.append(centers)
            counts.append(_count(parents, len(centers)))
        self.set_fitted(centers=levels[-1], nodes=torch.cat(levels[:-1]), counts=torch.cat(counts))

    def _split(self, rows: Tensor, parents: Tensor, above: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Run k-means in each node, on rows sorted by their `parents`. Return the children, and each row's child."""
        size, sizes = len(above) * self.branching, _count(parents, len(above))[:, None]
        starts, ranks = sizes.cumsum(0) - sizes, torch.arange(self.branching, device=rows.device)
        origins = above.repeat_interleave(self.branching, 0)
        offsets = rows - above[parents]  # Sums of these stay precise far from zero.
        members = self._children((ranks < sizes).flatten())
        centers, counts, picks = origins, torch.zeros_like(members).view(-1, 1), ranks
        for _ in range(self.max_iter):
            # The rows are shuffled, so a node's first ones seed it. A child that ends up empty tries a random one.
            seeds = rows[(starts + picks).flatten().clamp(max=len(rows) - 1)]
            centers = torch.where(counts > 0, centers, seeds)
            distances = distances_in_groups(rows, centers, members, parents[:, None])[:, 0]
            children = parents * self.branching + smallest(distances, k=1)[:, 0]
            counts = _count(children, size)[:, None]
            centers = self.embed(origins + reduce_by(offsets, children, size) / counts.clamp(min=1))
            picks = (torch.rand(members.shape, generator=generator, device=rows.device) * sizes).long()
        return centers, children


def _count(labels: Tensor, size: int) -> Tensor:
    """Do what `bincount` does, without making a GPU wait."""
    return reduce_by(torch.ones_like(labels), labels, size)
