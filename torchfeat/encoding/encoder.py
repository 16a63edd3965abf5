"""What `BagOfWords` needs of an encoder."""

from typing import overload

from torch import Tensor

from torchfeat.codebooks.codebook import Codebook
from torchfeat.core.keypoints import Keypoints, values_of
from torchfeat.core.layout import from_rows
from torchfeat.core.stage import Stage, fit_part
from torchfeat.core.streams import Stream
from torchfeat.encoding.pyramid import SpatialPyramid


class Encoder(Stage):
    """Gives each descriptor a code of F numbers by a codebook: `(B, D, ...)` to `(B, F, ...)`, or keypoints alike.

    `BagOfWords` calls `aggregate`, which never builds the map that `forward` returns.
    """

    takes_keypoints = True

    def __init__(self, codebook: Codebook) -> None:
        super().__init__()
        if not isinstance(codebook, Codebook):
            raise TypeError(f"{type(self).__name__} expects a codebook such as KMeans(200), got {codebook!r}")
        self.codebook = codebook

    @overload
    def forward(self, x: Tensor) -> Tensor: ...
    @overload
    def forward(self, x: Keypoints) -> Keypoints: ...
    def forward(self, x: Tensor | Keypoints) -> Tensor | Keypoints:
        values = values_of(x)
        codes = from_rows(self._dense(self.codebook.rows(values)), values).to(self.result_type(values))
        return Keypoints(codes, x.positions, x.weights) if isinstance(x, Keypoints) else codes

    def aggregate(self, rows: Tensor, x: Tensor | Keypoints, pool: SpatialPyramid) -> Tensor:
        """Return the codes of `rows`, which are those of `x`, pooled in each tile: `(B * tiles, F)`."""
        raise NotImplementedError

    def _dense(self, rows: Tensor) -> Tensor:
        """Return the codes `(N, F)` of rows `(N, D)`."""
        raise NotImplementedError

    def _fit(self, stream: Stream) -> None:
        fit_part(self.codebook, stream)
