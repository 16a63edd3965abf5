"""Weighting words by how rare they are (Sivic and Zisserman 2003)."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_bool, check_vectors
from torchfeat.core.layout import to_float
from torchfeat.core.shards import present
from torchfeat.core.stage import Stage
from torchfeat.core.streams import Stream


class TfIdf(Stage):
    """Multiply histograms `(B, K)` by each word's inverse document frequency. `Normalize` usually follows.

    A word that n of the N training images have gets the weight log(N / n), and one that none has gets 0. It suits large
    dictionaries: with few words, every image has them all.

    Args:
        smooth: Use log((1 + N) / (1 + n)) + 1, as scikit-learn does, so that no word is ignored.
        trainable: Make the weights, `idf`, a parameter.

    Example:
        >>> counts = torch.tensor([[2.0, 1.0], [3.0, 0.0]])
        >>> TfIdf(smooth=False).fit(counts)(counts)
        tensor([[0.0000, 0.6931],
                [0.0000, 0.0000]])
    """

    idf: Tensor

    def __init__(self, *, smooth: bool = True, trainable: bool = False) -> None:
        super().__init__()
        self.smooth = check_bool("smooth", smooth)
        self.trainable = trainable
        self.register_fitted("idf", trainable=trainable)

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        check_vectors(self, x, len(self.idf))
        return (to_float(x, self.working_type(x)) * self.idf).to(self.result_type(x))

    def _fit(self, stream: Stream) -> None:
        parts = present(stream.ranks.together(lambda: self._count(stream.own)))
        for _, of_rank in parts:
            check_vectors(self, of_rank[None], len(parts[0][1]))
        images, having = sum(count for count, _ in parts), torch.stack([each for _, each in parts]).sum(0)
        if self.smooth:
            idf = ((1 + images) / (1 + having)).log() + 1
        else:
            idf = torch.where(having > 0, images / having, 1.0).log()
        self.set_fitted(idf=idf.to(self.idf.dtype))

    def _count(self, stream: Stream) -> tuple[int, Tensor] | None:
        """Return the number of images, and how many have each word. An empty shard gives None."""
        images, having = 0, torch.zeros((), dtype=torch.float64)
        for x, _ in stream:
            check_vectors(self, x, len(having) if images else None)
            images, having = images + len(x), having + (x != 0).sum(0)
        return (images, having) if images else None
