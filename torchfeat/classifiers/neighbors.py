"""Classification by the nearest training vectors."""

import math

import torch
from torch import Tensor

from torchfeat.classifiers.classifier import Classifier
from torchfeat.core.checks import check_choice, check_int
from torchfeat.core.chunks import map_chunks
from torchfeat.core.numerics import reduce_by
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import MEASURES, pairwise
from torchfeat.distances.search import search


class NearestNeighbors(Classifier):
    """Score each class by minus the distance to its nearest training vector.

    Args:
        neighbors: How many of the nearest vectors vote in `predict`. A tie goes to the class of the nearer one.
        measure: Any measure of `functional.pairwise`.
        trainable: Make the stored `vectors` a parameter.

    Example:
        >>> nearest = NearestNeighbors().fit(torch.tensor([[0.0], [4.0]]), torch.tensor([7, 9]))
        >>> nearest(torch.tensor([[1.0]])), nearest.predict(torch.tensor([[1.0]]))
        (tensor([[-1., -3.]]), tensor([7]))
    """

    vectors: Tensor
    columns: Tensor

    def __init__(self, neighbors: int = 1, measure: str = "euclidean", *, trainable: bool = False) -> None:
        super().__init__()
        self.neighbors = check_int("neighbors", neighbors)
        self.measure = check_choice("measure", measure, MEASURES)
        self.trainable = trainable
        self.register_fitted("vectors", trainable=trainable)
        self.register_fitted("columns", dtype=torch.int64)

    def forward(self, x: Tensor) -> Tensor:
        x = self._vectors(x, self.vectors)

        def scores(queries: Tensor) -> Tensor:
            closeness = -pairwise(queries, self.vectors.to(x.dtype), self.measure).T
            return reduce_by(closeness, self.columns, self.classes.shape[0], "max", -math.inf).T

        return map_chunks(scores, x, floats_each=min(self.vectors.shape[0], 2048))

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Return the labels `(B,)` that the nearest `neighbors` vote for."""
        voters = self.columns[search(self._vectors(x, self.vectors), self.vectors, self.neighbors, self.measure)]
        votes = voters.new_zeros(voters.shape[0], self.classes.shape[0]).scatter_add(1, voters, torch.ones_like(voters))
        first_winner = votes.gather(1, voters).argmax(1, keepdim=True)
        return self.classes[voters.gather(1, first_winner)[:, 0]]

    @torch.no_grad()
    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return super().classify(x) if self.neighbors == 1 else (self.predict(x), self(x))

    def _fit(self, stream: Stream) -> None:
        vectors, columns = self._collect(stream)
        if len(vectors) < self.neighbors:
            raise ValueError(f"neighbors={self.neighbors} needs as many samples, got {len(vectors)}; ask for fewer")
        self.set_fitted(vectors=vectors, columns=columns)
