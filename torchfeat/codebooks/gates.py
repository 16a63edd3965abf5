"""Sharing rows among K words by a softmax of a linear function, and the sums of what each word gets.

A Gaussian mixture's posteriors are of this form in the features [x, x^2], and NetVLAD's assignments in x. So a pass of
EM, Fisher vectors and NetVLAD are each two matrix products.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.numerics import linear, no_autocast

_NEGLIGIBLE = 1e-20
"""Smaller shares count as 0. Their products would be subnormal numbers, which some processors are very slow on."""


class Gates(NamedTuple):
    """The function `weight @ features + bias`, where `weight` is `(K, D)`, or `(K, 2 D)` to take squares too."""

    origin: Tensor
    """Features are taken about this point, so that data far from zero keeps its precision."""
    weight: Tensor
    bias: Tensor

    def features(self, rows: Tensor) -> Tensor:
        """Return what the function is linear in, for rows `(..., D)`."""
        centered = rows - self.origin
        return centered if self.weight.shape[1] == rows.shape[-1] else torch.cat([centered, centered * centered], -1)

    def logits(self, features: Tensor) -> Tensor:
        """Return the function's values `(..., K)`."""
        return linear(features.flatten(0, -2), self.weight, self.bias).view(*features.shape[:-1], self.bias.shape[0])


def shares_of(logits: Tensor) -> Tensor:
    """Return the softmax along the last axis."""
    return F.threshold(logits.softmax(-1), _NEGLIGIBLE, 0.0)


def shared_sums(shares: Tensor, features: Tensor) -> Tensor:
    """Sum `(..., n, F)` under each word's shares `(..., n, K)`. The last column of `(..., K, F + 1)` is their mass."""
    with no_autocast(shares.device):
        return torch.cat([shares.mT @ features, shares.sum(-2)[..., None]], -1)
