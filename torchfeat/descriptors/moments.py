"""Image moments up to the third order, and Hu's invariants (1962), as OpenCV defines and orders them.

With x as the column and y as the row, both from 0, the raw moment m_pq is the sum of x^p y^q I(x, y). The central
moment mu_pq is taken about the centroid, and the normalised one is nu_pq = mu_pq / m_00^(1 + (p + q) / 2).

| Kind | Values | Unchanged by |
|---|---|---|
| raw | pq = 00, 10, 01, 20, 11, 02, 30, 21, 12, 03 | |
| central | the last seven of these | a shift |
| normalized | the last seven | also a change of scale |
| hu | seven | also a rotation; a mirror changes the sign of the last |

Sums are taken in float64, and about the centroid itself, so a small shape far from the origin keeps its precision.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_choice, check_images, check_tensor
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import reduce_by, safe_divide, safe_sqrt
from torchfeat.core.stage import Stage
from torchfeat.filters.color import to_gray

_EXPONENTS = tuple((order - q, q) for order in range(4) for q in range(order + 1))

_Sums = Callable[[Tensor, tuple[tuple[int, int], ...]], Tensor]
"""Gives the moments `(..., n)` of each shape, for n pairs of exponents, about its own origin `(..., 2)`."""


class Moments(Stage):
    """Describe the distribution of brightness, such as a silhouette: `(B, C, H, W)` to `(B, 7)`, or 10 raw moments.

    A black image gives zeros. The result is never below float32, since raw moments overflow half precision.

    Args:
        kind: `"raw"`, `"central"`, `"normalized"` or `"hu"`.
        color: Convert to `"gray"`, or describe `"separate"` channels, each in turn.

    Example:
        >>> Moments("raw")(torch.ones(1, 1, 2, 3))[0, :3]
        tensor([6., 6., 3.])
        >>> Moments("raw").of_regions(torch.tensor([[1, 1, 0, 2]]))[:, :2]
        tensor([[2., 1.],
                [1., 3.]])
    """

    def __init__(self, kind: str = "hu", *, color: str = "gray") -> None:
        super().__init__()
        self.kind = check_choice("kind", kind, ("raw", "central", "normalized", "hu"))
        self.color = check_choice("color", color, ("gray", "separate"))

    @property
    def names(self) -> list[str]:
        """What each value is called, such as `m10`, `mu20`, `nu20` or `hu1`."""
        if self.kind == "hu":
            return [f"hu{number}" for number in range(1, 8)]
        prefix = {"raw": "m", "central": "mu", "normalized": "nu"}[self.kind]
        return [f"{prefix}{p}{q}" for p, q in _EXPONENTS[0 if self.kind == "raw" else 3 :]]

    @property
    def out_channels(self) -> int:
        """The length of the vector, for each channel that is kept separate."""
        return len(self.names)

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images)
        floats_each = 2 * images.shape[1] * images.shape[2] * images.shape[3]
        return map_chunks(self._of_images, images, floats_each=floats_each).to(self.working_type(images))

    def of_regions(self, labels: Tensor, image: Tensor | None = None) -> Tensor:
        """Describe all regions of one label image at once, in time that does not grow with their number.

        Args:
            labels: `(H, W)`, whole numbers: 0 for the background, and 1 to N for the regions.
            image: `(C, H, W)`, by which pixels are weighted, differentiably. Without it each counts 1.

        Returns:
            `(N, D)`. Row i is what `forward` gives for `image * (labels == i + 1)`.
        """
        check_tensor(self, labels)
        if labels.ndim != 2 or not labels.numel() or labels.is_floating_point() or labels.long().min() < 0:
            raise ValueError(
                f"labels must be (H, W) whole numbers from 0 up, got {labels.dtype} of shape {tuple(labels.shape)}; "
                "give one image's, with 0 for the background"
            )
        image = labels.new_ones(1, *labels.shape, dtype=self._anchor.dtype) if image is None else image
        check_tensor(self, image)
        if image.shape[1:] != labels.shape:
            raise ValueError(f"the image must be (C, {len(labels)}, {labels.shape[1]}), got {tuple(image.shape)}")
        if (count := int(labels.long().max())) > max(labels.numel(), 1 << 16):
            raise ValueError(f"each number up to the largest label gets a row, got {count:,}; renumber them from 1")
        labels = labels.long()
        rows, columns = labels.nonzero().unbind(1)
        regions, places = labels[rows, columns] - 1, torch.stack([columns, rows], 1)
        masses = self._masses(image[None])[0, :, rows, columns].T

        def sums(origins: Tensor, exponents: tuple[tuple[int, int], ...]) -> Tensor:
            x, y = (places[:, None] - origins[regions]).unbind(2)
            return torch.stack([reduce_by(masses * x**p * y**q, regions, count) for p, q in exponents], 2)

        return self._describe(sums, masses.new_zeros(count, masses.shape[1], 2)).to(self.working_type(image))

    def _masses(self, images: Tensor) -> Tensor:
        is_mixed = self.color == "gray" and images.shape[1] != 1
        return to_float(to_gray(images, self.working_type(images)) if is_mixed else images, torch.float64)

    def _of_images(self, images: Tensor) -> Tensor:
        masses = self._masses(images)

        def sums(origins: Tensor, exponents: tuple[tuple[int, int], ...]) -> Tensor:
            x, y = (
                torch.arange(masses.shape[3 - axis], device=masses.device) - origins[..., axis, None] for axis in (0, 1)
            )
            table = _powers(y).mT @ (masses @ _powers(x))
            return torch.stack([table[..., q, p] for p, q in exponents], 2)

        return self._describe(sums, masses.new_zeros(*masses.shape[:2], 2))

    def _describe(self, sums: _Sums, corner: Tensor) -> Tensor:
        if self.kind == "raw":
            return sums(corner, _EXPONENTS).flatten(1)
        mass, first = sums(corner, _EXPONENTS[:3]).split([1, 2], 2)
        moments = sums(safe_divide(first * mass.sign(), mass.abs()), _EXPONENTS[3:])
        if self.kind != "central":
            inverse = safe_divide(torch.ones_like(mass), mass.abs())
            second, third = (moments * inverse.square()).split([3, 4], 2)
            moments = torch.cat([second, third * safe_sqrt(inverse)], 2)
        return (_invariants(moments) if self.kind == "hu" else moments).flatten(1)


def _powers(x: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(x), x, x * x, x * x * x], -1)


def _invariants(normalized: Tensor) -> Tensor:
    """Combine the moments of z = x + iy so that their phases, which a rotation shifts, cancel."""
    n20, n11, n02, n30, n21, n12, n03 = normalized.unbind(-1)
    # The real and imaginary parts of the moments of z^2, z^3 and z^2 conj(z), and of the last one's square and cube.
    (a, b), (c, d), (e, f) = (n20 - n02, 2 * n11), (n30 - 3 * n12, 3 * n21 - n03), (n30 + n12, n21 + n03)
    square, cube = (e * e - f * f, 2 * e * f), (e * (e * e - 3 * f * f), f * (3 * e * e - f * f))
    lengths = n20 + n02, a * a + b * b, c * c + d * d, e * e + f * f
    mixed = c * cube[0] + d * cube[1], a * square[0] + b * square[1], d * cube[0] - c * cube[1]
    return torch.stack([*lengths, *mixed], -1)
