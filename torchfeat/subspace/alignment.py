"""Bringing faces, or any objects with landmarks, into one position before they are compared pixel by pixel."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.checks import check_images, check_pair
from torchfeat.core.layout import to_float
from torchfeat.core.reshape import MAX_SIDE


def align(
    images: Tensor, landmarks: Tensor, template: Tensor | None = None, size: int | Sequence[int] | None = None
) -> Tensor:
    """Shift, turn and scale each image so that its landmarks come as near as they can to a template's.

    It is differentiable in the images and the landmarks. Pixels are interpolated bilinearly, and the border continues
    outwards. To shrink much, align first and `Resize` afterwards.

    Args:
        images: `(B, C, H, W)`.
        landmarks: `(B, L, 2)`, at least two points (x, y) an image. The top left pixel is centred on (0, 0).
        template: `(L, 2)`, where they should lie in the result. The default is their mean over this batch; keep that
            to align other batches alike.
        size: The result's (height, width). The default is the images'.

    Example:
        >>> faces, eyes = torch.rand(2, 1, 90, 90), torch.tensor([[[30.0, 40], [60, 42]], [[25, 35], [50, 30]]])
        >>> align(faces, eyes, torch.tensor([[15.0, 24], [31, 24]]), size=(56, 46)).shape
        torch.Size([2, 1, 56, 46])
    """
    check_images("align", images)
    pixels = to_float(images)
    points = torch.as_tensor(landmarks).to(pixels)
    if points.ndim != 3 or points.shape[0] != images.shape[0] or points.shape[1] < 2 or points.shape[2] != 2:
        raise ValueError(
            f"align expects landmarks ({images.shape[0]}, L, 2), with L of 2 or more, got {tuple(points.shape)}"
        )
    goal = points.mean(0) if template is None else torch.as_tensor(template).to(pixels)
    if goal.shape != points.shape[1:]:
        raise ValueError(f"the template must have shape {tuple(points.shape[1:])}, got {tuple(goal.shape)}")
    height, width = images.shape[2:] if size is None else check_pair("size", size, MAX_SIDE)

    # For points x + iy, a turn and a scaling are one factor, which least squares gives in closed form.
    found, wanted = (torch.complex(*each.unbind(-1)) for each in (points, goal))
    spread = wanted - wanted.mean()
    factors = (found * spread.conj()).sum(1) / spread.abs().square().sum().clamp(min=1e-12)
    y, x = torch.meshgrid(*[torch.arange(side).to(pixels) for side in (height, width)], indexing="ij")
    sources = factors[:, None, None] * (torch.complex(x, y) - wanted.mean()) + found.mean(1)[:, None, None]
    grid = (2 * torch.view_as_real(sources) + 1) / pixels.new_tensor([images.shape[3], images.shape[2]]) - 1
    aligned = F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    return aligned.to(images.dtype) if images.is_floating_point() else aligned
