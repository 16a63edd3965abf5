"""Elementary operations in forms that are fast, and whose gradients stay finite at zero."""

from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import op

TINY = 1e-24
"""Sums of squares below this count as zero."""

_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"

_LARGE_PRODUCT = 1 << 22
"""Multiplications from which a product repays oneDNN's set-up."""


def safe_sqrt(squares: Tensor, tiny: float = TINY) -> Tensor:
    """Return the square root, with value and gradient 0 below `tiny`."""
    return squares.clamp(min=tiny).sqrt() * (squares > tiny)


def safe_divide(x: Tensor, norm: Tensor) -> Tensor:
    """Return x / norm, with value and gradient 0 where the norm is zero."""
    zero = norm < TINY**0.5
    return x * torch.where(zero, 0.0, 1 / torch.where(zero, 1.0, norm))


def unit_length(x: Tensor, dim: int) -> Tensor:
    """Scale vectors along `dim` to length 1. Zero vectors stay zero."""
    return safe_divide(x, safe_sqrt((x * x).sum(dim, keepdim=True)))


def signed_power(x: Tensor, power: float, floor: float = 1e-8) -> Tensor:
    """Return sign(x) |x|^power, continued as a straight line below `floor` so that its slope is bounded."""
    magnitude = x.abs().clamp(min=floor)
    return x * (magnitude.rsqrt() if power == 0.5 else magnitude.pow(power - 1))


def no_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Keep matrix products on `device` in the precision of their inputs."""
    return torch.autocast(device.type, enabled=False)


def _as_convolution(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Take a large float32 product as a 1 x 1 convolution, on a CPU with AVX-512.

    That goes to oneDNN, which uses the full vector width of every vendor's processors, where torch's BLAS does so only
    on Intel's.
    """
    is_large = rows.shape[0] >= 256 and rows.shape[0] * weight.numel() >= _LARGE_PRODUCT
    if not (is_large and _WIDE_VECTORS and rows.is_cpu and rows.dtype == torch.float32):
        return None
    with no_autocast(rows.device):
        pixels = rows.contiguous().view(1, 1, *rows.shape).permute(0, 3, 1, 2)
        return F.conv2d(pixels, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(rows), -1)


@op(eager=_as_convolution)
def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias` for `(N, D)` and `(K, D)`, outside autocast."""
    with no_autocast(rows.device):
        return F.linear(rows, weight, bias)


def reduce_by(values: Tensor, index: Tensor, count: int, reduce: str = "sum", floor: float = 0.0) -> Tensor:
    """Give `count` slots the `"sum"`, or the `"max"` from `floor` up, of the `values[i]` that have `index[i]` there.

    Sums are added in a fixed order on every device, so that a fit repeats exactly. Single numbers add up in float64.
    """
    # A running count in float32 stalls at 2^24.
    dtype = torch.float64 if reduce == "sum" and values.ndim == 1 else values.dtype
    start = values.new_full((count, *values.shape[1:]), floor if reduce == "max" else 0, dtype=dtype)
    return _reduce_onto(values, index, start, reduce=reduce)


@op()
def _reduce_onto(values: Tensor, index: Tensor, start: Tensor, *, reduce: str) -> Tensor:
    if reduce == "max":
        spread = index[(..., *[None] * (values.ndim - 1))].expand_as(values)
        return start.scatter_reduce(0, spread, values, "amax")
    if values.is_cpu:
        return start.index_add(0, index, values.to(start.dtype)).to(values.dtype)
    return start.index_put((index,), values.to(start.dtype), accumulate=True).to(values.dtype)


def is_checkpoint(step: int, device: torch.device) -> bool:
    """Tell whether a fitting loop may read a result back after `step`. A GPU is made to wait only now and then."""
    return device.type == "cpu" or step % 8 == 7
