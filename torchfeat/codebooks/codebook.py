"""What an encoder needs of a dictionary, however it was learned."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_choice, check_features, check_int, check_seed
from torchfeat.core.layout import from_rows, to_float, to_rows
from torchfeat.core.numerics import unit_length
from torchfeat.core.stage import Stage
from torchfeat.core.statistics import sample
from torchfeat.core.streams import Stream
from torchfeat.distances.measures import pairwise
from torchfeat.distances.search import search

MAX_WORDS = 1 << 20

_LEAST_SAMPLE = 1 << 17


class Codebook(Stage):
    """`n_clusters` words, each a centre. `forward` gives the distances to them: `(B, D, ...)` to `(B, K, ...)`."""

    centers: Tensor

    def __init__(self, n_clusters: int, measure: str, trainable: bool) -> None:
        super().__init__()
        self.n_clusters = check_int("n_clusters", n_clusters, high=MAX_WORDS)
        self.measure = check_choice("measure", measure, ("euclidean", "cosine"))
        self.trainable = trainable

    def forward(self, x: Tensor) -> Tensor:
        rows = self.rows(x)
        return from_rows(pairwise(rows, self.centers.to(rows.dtype), self.measure), x)

    def predict(self, x: Tensor) -> Tensor:
        """Return the index `(B, ...)` of the word nearest to each vector of `(B, D, ...)`."""
        return from_rows(self.nearest(self.rows(x), 1), x)[:, 0]

    def rows(self, x: Tensor) -> Tensor:
        """Check `(B, D, ...)`, and return its vectors as rows `(N, D)`."""
        self.check_fitted()
        check_features(self, x, self.centers.shape[1])
        return to_float(to_rows(x), self.working_type(x))

    def nearest(self, rows: Tensor, k: int) -> Tensor:
        """Return the `k` words nearest to each row, as `(N, k)`."""
        return search(rows, self.centers, k, self.measure)

    def embed(self, rows: Tensor) -> Tensor:
        """Put rows or centres where Euclidean distances rank them as the codebook's measure does."""
        return unit_length(rows, 1) if self.measure == "cosine" else rows


class Clustering(Codebook):
    """A codebook that learns its own `centers`, from a bounded sample in a random order."""

    _rows_a_word: int
    """How large the default sample is."""

    def __init__(self, n_clusters: int, measure: str, max_samples: int | None, seed: int, trainable: bool) -> None:
        super().__init__(n_clusters, measure, trainable)
        self.max_samples = None if max_samples is None else check_int("max_samples", max_samples, self.n_clusters)
        self.seed = check_seed(seed)
        self.register_fitted("centers", trainable=trainable)

    @property
    def _sample_size(self) -> int:
        return self.max_samples or max(self._rows_a_word * self.n_clusters, _LEAST_SAMPLE)

    def _sample(self, stream: Stream) -> Tensor:
        return sample(stream.rows(), self._sample_size, self.seed)

    def _generator(self, like: Tensor) -> torch.Generator:
        return torch.Generator(like.device).manual_seed(self.seed)

    def _random_order(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """Return a permutation of the rows, if there is one for each word."""
        if len(rows) < self.n_clusters:
            raise ValueError(
                f"{type(self).__name__} needs at least as many samples as its {self.n_clusters} words, got "
                f"{len(rows)}; ask for fewer"
            )
        return torch.randperm(len(rows), generator=generator, device=rows.device)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
        saved = state_dict.get(prefix + "centers")
        if saved is not None and len(saved) not in (0, self.n_clusters):
            raise RuntimeError(
                f"{prefix}centers has {len(saved)} words, but n_clusters is {self.n_clusters}; match them"
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
