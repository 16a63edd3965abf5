"""Scoring every window of a feature map."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat.core.chunks import map_chunks
from torchfeat.core.fusion import constant, kernels
from torchfeat.core.numerics import no_autocast


def correlate(maps: Tensor, template: Tensor, dilation: int = 1) -> Tensor:
    """Slide `(D, h, w)` over `(B, D, H, W)`, and return the dot products `(B, 1, H', W')`.

    One matrix product gives each template position's response everywhere, and those are shifted and summed. A
    convolution with a single output channel is several times slower, and on a GPU would run in TF32.
    """
    height, width = template.shape[1:]
    if fast := kernels(f"{__name__}_kernels", maps, template, nanoseconds=0.06 * maps.numel() * height * width):
        # On a flattened map each weight is one long shift. Sums that run over the end of a row are not returned.
        rows, columns = maps.shape[2] - (height - 1) * dilation, maps.shape[3] - (width - 1) * dilation
        shifts = _shifts(template.shape, maps.shape[2:], dilation, fast.TAPS)
        weights = F.pad(template.flatten(), (0, shifts.numel() - template.numel())).view(shifts.shape)
        sums = maps.new_zeros(len(maps), (rows - 1) * maps.shape[3] + columns)
        fast.sum_shifted(maps.flatten(1).contiguous(), shifts, weights, sums)
        return sums.unfold(1, columns, maps.shape[3])[:, None]

    def of_chunk(chunk: Tensor) -> Tensor:
        with no_autocast(maps.device):
            responses = template.flatten(1).T.expand(chunk.shape[0], -1, -1).bmm(chunk.flatten(2))
        responses = responses.view(chunk.shape[0], height, width, *chunk.shape[2:])
        return shifted_sum(shifted_sum(responses, 3, dilation), 3, dilation)[:, None]

    return map_chunks(of_chunk, maps, floats_each=height * width * maps.shape[2] * maps.shape[3])


@constant
def _shifts(template: torch.Size, size: torch.Size, dilation: int, group: int) -> Tensor:
    """Return where each weight of a template lies in a flattened map, in rows of `group`."""
    channel, row, column = torch.meshgrid(*[torch.arange(side, device="cpu") for side in template], indexing="ij")
    shifts = ((channel * size[0] + row * dilation) * size[1] + column * dilation).flatten()
    return F.pad(shifts, (0, -len(shifts) % group)).view(-1, group).to(torch.uint64)


def shifted_sum(x: Tensor, dim: int, dilation: int) -> Tensor:
    """Sum over axis 1, with slice i moved back along `dim` by `i * dilation`."""
    count = x.shape[dim] - (x.shape[1] - 1) * dilation
    if torch.compiler.is_compiling() or x.requires_grad:  # The backward pass of `unfold` would fill every shift.
        parts = [part.narrow(dim - 1, index * dilation, count) for index, part in enumerate(x.unbind(1))]
        return sum(parts[1:], parts[0])
    return x.unfold(dim, count, dilation).diagonal(0, 1, dim).sum(-1).movedim(-1, dim - 1)


def score_each(maps: Tensor, spans: tuple[int, int], dilation: int, score: Callable[[Tensor], Tensor]) -> Tensor:
    """Cut out the windows of `(B, D, H, W)` a few rows at a time, for a `score` from `(N, D, h, w)` to `(N,)`."""
    windows = maps.unfold(2, spans[0], 1).unfold(3, spans[1], 1)[..., ::dilation, ::dilation].permute(2, 0, 3, 1, 4, 5)

    def of_rows(rows: Tensor) -> Tensor:
        return score(rows.flatten(0, 2)).view(rows.shape[:3])

    return map_chunks(of_rows, windows, floats_each=windows[:1].numel()).transpose(0, 1)[:, None]
