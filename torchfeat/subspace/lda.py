"""Fisher's linear discriminant.

Its directions v make the variance between the class means, v' B v, largest for a given variance v' W v within the
classes. Both divide by N. With fewer samples than features W is singular, and the textbook solution fits noise. So W
becomes (1 - s) W + s m I, where m is its mean eigenvalue and s the shrinkage.

Since B + W is diagonal along the principal axes and B has rank C - 1, one small SVD there solves it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchfeat.core.checks import check_features
from torchfeat.core.layout import to_float, to_rows
from torchfeat.core.numerics import reduce_by
from torchfeat.core.shards import Rows
from torchfeat.core.statistics import class_labels, labelled
from torchfeat.core.streams import Stream
from torchfeat.subspace.projection import Projection, check_count
from torchfeat.subspace.shrinkage import check_shrinkage, chosen_shrinkage
from torchfeat.subspace.solvers import Spectrum, fix_signs, principal_axes


class LDA(Projection):
    """Project onto the directions that best part the classes, as Fisherfaces do: `(B, D, ...)` to `(B, k, ...)`.

    Outputs have variance 1 within a class, by the shrunk estimate. `fit` reads its data once. A set or a map has one
    label, or one for each position.

    Args:
        n_components: How many directions to keep. The default and the most is one fewer than the classes.
        shrinkage: From 0 to 1. The default is 0 with four samples a feature or more, and is estimated otherwise.
        trainable: Make `mean` and `components` parameters.

    Attributes:
        mean: `(D,)`.
        components: `(k, D)`, which are not orthogonal.
        separation: `(k,)`, the variance of the class means along each, from the largest down.

    Example:
        >>> faces, people = torch.rand(40, 2000), torch.arange(40) % 8
        >>> LDA().fit(faces, people)(faces).shape
        torch.Size([40, 7])
    """

    separation: Tensor

    def __init__(
        self, n_components: int | None = None, *, shrinkage: float | None = None, trainable: bool = False
    ) -> None:
        super().__init__(trainable)
        self.n_components = check_count(n_components)
        self.shrinkage = check_shrinkage(shrinkage)
        self.register_fitted("separation")

    def _fit(self, stream: Stream) -> None:
        found, tally = self._read(stream)
        classes, samples = len(tally.labels), found.samples
        if classes < 2:
            raise ValueError(f"LDA needs at least two classes, got only the label {tally.labels.item()}")
        data = f"{classes} classes that vary in {len(found.axes)} directions"
        count = self._count(self.n_components, min(classes - 1, len(found.axes)), data)

        means = (tally.sums / tally.sizes[:, None] - found.mean) @ found.axes.T
        between = means * (tally.sizes / samples).sqrt()[:, None]  # B is between.T @ between.
        total = found.variances * ((samples - 1) / samples)
        share, sphere = self._shrinkage(found, total, between, samples - classes)
        scale = ((1 - share) * total + share * sphere).rsqrt()
        _, roots, directions = torch.linalg.svd(between * scale, full_matrices=False)
        parted = roots[:count].square()
        within = (1 - (1 - share) * parted).clamp(min=1e-8)  # One feature alone may tell the classes without error.
        self.set_fitted(
            mean=found.mean.to(found.dtype),
            components=fix_signs(directions[:count] * scale * within.rsqrt()[:, None] @ found.axes).to(found.dtype),
            separation=(parted / within).to(found.dtype),
        )

    def _read(self, stream: Stream) -> tuple[Spectrum, "_ClassSums"]:
        """Return the principal axes and the sums of the classes, from one pass."""
        own: list[_ClassSums] = []

        def tallied() -> Iterator[Tensor]:
            for x, y in labelled(stream.own, self):
                check_features(self, x, own[0].sums.shape[1] if own else None)
                rows = to_float(to_rows(x))
                labels = class_labels(self, y.flatten() if y.shape[1:] == x.shape[2:] else y)
                labels = labels.repeat_interleave(len(rows) // len(labels))
                own.append(_ClassSums.of(labels, rows.new_ones(len(rows)), rows))
                # Joined only when the rest has grown as long as the first, so that a batch costs no more than its size.
                if sum(len(part.labels) for part in own[1:]) >= len(own[0].labels):
                    own[:] = [_ClassSums.joined(own)]
                yield rows

        found = principal_axes(Rows(tallied(), stream.ranks)).varying()
        return found, _ClassSums.joined(part for of_rank in stream.ranks.gather(own) for part in of_rank)

    def _shrinkage(self, found: Spectrum, total: Tensor, between: Tensor, degrees: int) -> tuple[float, float]:
        """Return s and m."""
        features, of_means = len(found.mean), between.square().sum(0)
        trace = (total - of_means).sum().item()
        if self.shrinkage == 0 and degrees < len(total):
            raise ValueError(
                f"{found.samples} samples are too few for shrinkage=0 in {len(total)} directions; leave shrinkage out, "
                f"or put a PCA with fewer than {degrees} components first"
            )
        if trace <= 1e-10 * total.sum():  # The samples of each class are alike, so only the means can speak.
            return 1.0, total.sum().item() / features
        squares = (total @ (total - 2 * of_means) + torch.linalg.svdvals(between).pow(4).sum()).item()
        return chosen_shrinkage(self.shrinkage, trace, squares, features, degrees), trace / features


class _ClassSums(NamedTuple):
    """The labels `(C,)` of some rows, and each label's count `(C,)` and sum `(C, D)` in float64."""

    labels: Tensor
    sizes: Tensor
    sums: Tensor

    @classmethod
    def of(cls, labels: Tensor, sizes: Tensor, sums: Tensor) -> Self:
        """Add up the entries that have one label."""
        classes, columns = labels.to(sums.device).unique(return_inverse=True)
        return cls(classes, *(reduce_by(each.double(), columns, len(classes)) for each in (sizes, sums)))

    @classmethod
    def joined(cls, parts: Iterable["_ClassSums"]) -> Self:
        return cls.of(*map(torch.cat, zip(*parts, strict=True)))
