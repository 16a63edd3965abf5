"""The CPU kernel behind `scoring.correlate`. It computes only the products that a window uses, and stores none."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import uint64
from torch import Tensor

from torchfeat._runtime import constant
from torchfeat._runtime.kernels import portion, threaded

_TAPS = 8
"""Taps that share each load and store of the sums."""

_PIECE = 2048


def correlate(maps: Tensor, template: Tensor, *, dilation: int = 1) -> Tensor:
    """Do what `scoring.correlate` does."""
    # On a flattened map each weight is one long shift. Sums that run over the end of a row are not returned.
    rows, columns = (maps.shape[dim] - (template.shape[dim] - 1) * dilation for dim in (-2, -1))
    shifts = _shifts(template.shape, maps.shape[2:], dilation)
    weights = F.pad(template.flatten(), (0, shifts.numel() - template.numel())).view(shifts.shape)
    sums = maps.new_zeros(len(maps), (rows - 1) * maps.shape[3] + columns)
    _window_scores(maps.flatten(1), shifts, weights, sums)
    return sums.unfold(1, columns, maps.shape[3])[:, None]


@constant
def _shifts(template: torch.Size, size: torch.Size, dilation: int) -> Tensor:
    """Return where each weight of a template lies in a flattened map, in rows of `_TAPS`."""
    channel, row, column = torch.meshgrid(*[torch.arange(side, device="cpu") for side in template], indexing="ij")
    shifts = ((channel * size[0] + row * dilation) * size[1] + column * dilation).flatten()
    return F.pad(shifts, (0, -len(shifts) % _TAPS)).view(-1, _TAPS).to(torch.uint64)


@threaded(fastmath={"contract"})
def _window_scores(
    thread: int, threads: int, values: np.ndarray, shifts: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add `weights[t] * values[n, shifts[t] + p]` for each tap t to `sums[n, p]`. Taps come in rows of `_TAPS`."""
    count, length = sums.shape
    done, end = portion(count * length, thread, threads)
    while done < end:
        row, start = divmod(done, length)
        size = min(_PIECE, length - start, end - done)
        source, target = values[row, start:], sums[row, start : start + size]
        for group in range(len(shifts)):
            s0, s1, s2, s3, s4, s5, s6, s7 = shifts[group]
            w0, w1, w2, w3, w4, w5, w6, w7 = weights[group]
            for p in range(uint64(size)):
                first = target[p] + w0 * source[s0 + p] + w1 * source[s1 + p] + w2 * source[s2 + p]
                second = w3 * source[s3 + p] + w4 * source[s4 + p] + w5 * source[s5 + p]
                target[p] = first + (second + w6 * source[s6 + p] + w7 * source[s7 + p])
        done += size
