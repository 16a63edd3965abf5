"""Encoding and pooling in one step."""

from torch import Tensor

from torchfeat.core.stage import Stage
from torchfeat.core.streams import Stream
from torchfeat.encoding.assignment import Encoder
from torchfeat.encoding.pyramid import SpatialPyramid


class BagOfWords(Stage):
    """Turn descriptors `(B, D, ...)` into one vector an image.

    This equals `pool(encoder(x))`, but neither the forward nor the backward pass holds the map of codes.

    Args:
        encoder: Such as `SoftAssignment(KMeans(200))`.
        pool: The default gives one histogram of the whole image.

    Example:
        >>> descriptors = torch.rand(4, 16, 9, 9)
        >>> BagOfWords(SoftAssignment(KMeans(10)), SpatialPyramid((1, 2))).fit(descriptors)(descriptors).shape
        torch.Size([4, 50])
    """

    def __init__(self, encoder: Encoder, pool: SpatialPyramid | None = None) -> None:
        super().__init__()
        if not isinstance(encoder, Encoder):
            raise TypeError(f"BagOfWords expects an encoder such as SoftAssignment(KMeans(200)), got {encoder!r}")
        if not isinstance(pool, SpatialPyramid | None):
            raise TypeError(f"BagOfWords expects a SpatialPyramid or None as its pool, got {pool!r}")
        self.encoder = encoder
        self.pool = SpatialPyramid((1,)) if pool is None else pool

    def forward(self, x: Tensor) -> Tensor:
        rows, pool = self.encoder.codebook.rows(x), self.pool
        return pool.assemble(self.encoder.aggregate(rows, pool.locate(x), x.shape[0] * pool.tiles, pool.reduce), x)

    def _fit(self, stream: Stream) -> None:
        self.encoder._fit(stream)
