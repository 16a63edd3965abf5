"""Encoding and pooling in one step."""

from torch import Tensor

from torchfeat.core.checks import check_choice
from torchfeat.core.keypoints import Keypoints, without_padding
from torchfeat.core.numerics import unit_length
from torchfeat.core.stage import Stage, fit_part
from torchfeat.core.streams import Stream
from torchfeat.encoding.encoder import Encoder
from torchfeat.encoding.pyramid import SpatialPyramid
from torchfeat.encoding.residuals import ResidualEncoder


class BagOfWords(Stage):
    """Turn descriptors `(B, D, ...)` or keypoints into one vector an image. An image with no keypoints gives zeros.

    This equals `pool(encoder(x))`, but neither the forward nor the backward pass holds the map of codes.

    Args:
        encoder: Such as `SoftAssignment(KMeans(200))`.
        pool: The default gives one histogram of the whole image.
        normalize: Then give length 1 to each of the pool's `"cells"`, or for VLAD and Fisher vectors to each of the
            `"words"`' D numbers in each cell, which is intra-normalisation. Both undo the weights of the levels.

    Example:
        >>> descriptors = torch.rand(4, 16, 9, 9)
        >>> BagOfWords(SoftAssignment(KMeans(10)), SpatialPyramid((1, 2))).fit(descriptors)(descriptors).shape
        torch.Size([4, 50])
    """

    takes_keypoints = True

    def __init__(self, encoder: Encoder, pool: SpatialPyramid | None = None, normalize: str | None = None) -> None:
        super().__init__()
        if not isinstance(encoder, Encoder):
            raise TypeError(f"BagOfWords expects an encoder such as SoftAssignment(KMeans(200)), got {encoder!r}")
        if not isinstance(pool, SpatialPyramid | None):
            raise TypeError(f"BagOfWords expects a SpatialPyramid or None as its pool, got {pool!r}")
        self.encoder = encoder
        self.pool = SpatialPyramid((1,)) if pool is None else pool
        self.normalize = None if normalize is None else check_choice("normalize", normalize, ("cells", "words"))
        name, has_residuals = type(encoder).__name__, isinstance(encoder, ResidualEncoder)
        if has_residuals and self.pool.reduce != "sum":
            raise ValueError(f"{name} is pooled by sums, got reduce={self.pool.reduce!r}; use reduce='sum'")
        if normalize == "words" and not has_residuals:
            raise ValueError(f"normalize='words' needs several numbers a word, but {name} gives one; use 'cells'")

    def forward(self, x: Tensor | Keypoints) -> Tensor:
        rows = self.encoder.codebook.rows(without_padding(x))
        vectors = self.pool.assemble(self.encoder.aggregate(rows, x, self.pool), x)
        if self.normalize is None:
            return vectors
        length = rows.shape[1] if self.normalize == "words" else vectors.shape[1] // self.pool.cells
        blocks = vectors.to(rows.dtype).unflatten(1, (vectors.shape[1] // length, length))
        return unit_length(blocks, 2).flatten(1).to(vectors.dtype)

    def _fit(self, stream: Stream) -> None:
        fit_part(self.encoder, stream)
