"""Scoring every window of a feature map."""

from collections.abc import Callable

from torch import Tensor

from torchfeat._runtime import Kernel, is_plain, map_chunks, op
from torchfeat.core.numerics import no_autocast


@op(cost=5, cpu=Kernel("scoring_kernels.correlate"))
def correlate(maps: Tensor, template: Tensor, *, dilation: int = 1) -> Tensor:
    """Slide `(D, h, w)` over `(B, D, H, W)`, and return the dot products `(B, 1, H', W')`.

    One matrix product gives each template position's response everywhere, and those are shifted and summed. A
    convolution with a single output channel is several times slower, and on a GPU would run in TF32.
    """
    height, width = template.shape[1:]

    def of_chunk(chunk: Tensor) -> Tensor:
        with no_autocast(maps.device):
            responses = template.flatten(1).T.expand(chunk.shape[0], -1, -1).bmm(chunk.flatten(2))
        responses = responses.view(chunk.shape[0], height, width, *chunk.shape[2:])
        return shifted_sum(shifted_sum(responses, 3, dilation), 3, dilation)[:, None]

    return map_chunks(of_chunk, maps, floats_each=height * width * maps.shape[2] * maps.shape[3])


def shifted_sum(x: Tensor, dim: int, dilation: int) -> Tensor:
    """Sum over axis 1, with slice i moved back along `dim` by `i * dilation`."""
    count = x.shape[dim] - (x.shape[1] - 1) * dilation
    if not is_plain(x):  # The backward pass of `unfold` would fill every shift.
        parts = [part.narrow(dim - 1, index * dilation, count) for index, part in enumerate(x.unbind(1))]
        return sum(parts[1:], parts[0])
    return x.unfold(dim, count, dilation).diagonal(0, 1, dim).sum(-1).movedim(-1, dim - 1)


def score_each(maps: Tensor, spans: tuple[int, int], dilation: int, score: Callable[[Tensor], Tensor]) -> Tensor:
    """Cut out the windows of `(B, D, H, W)` a few rows at a time, for a `score` from `(N, D, h, w)` to `(N,)`."""
    windows = maps.unfold(2, spans[0], 1).unfold(3, spans[1], 1)[..., ::dilation, ::dilation].permute(2, 0, 3, 1, 4, 5)

    def of_rows(rows: Tensor) -> Tensor:
        return score(rows.flatten(0, 2)).view(rows.shape[:3])

    return map_chunks(of_rows, windows, floats_each=windows[:1].numel()).transpose(0, 1)[:, None]
