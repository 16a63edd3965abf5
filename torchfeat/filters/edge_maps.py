"""What the stages that take edge maps accept: strengths in floating point, or a mask of any other type."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_images, check_tensor, name_of


def check_edges(owner: object, edges: Tensor, *, one_channel: bool = True) -> None:
    """Require edge maps `(B, 1, H, W)`."""
    check_tensor(owner, edges)
    check_images(owner, edges if edges.is_floating_point() else edges.new_empty((), dtype=torch.uint8).expand_as(edges))
    if one_channel and edges.shape[1] != 1:
        raise ValueError(
            f"{name_of(owner)} expects edge maps (B, 1, H, W), got shape {tuple(edges.shape)}; put EdgeMap before it"
        )


def strengths(edges: Tensor, dtype: torch.dtype) -> Tensor:
    """Return edge maps as `dtype`. In a mask, every value but 0 is a full edge."""
    return (edges if edges.is_floating_point() else edges.bool()).to(dtype)
