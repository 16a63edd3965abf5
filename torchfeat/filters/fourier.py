"""Correlation through the FFT. Two real kernels travel as one complex one, which is faster than two real transforms."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import chunks, is_plain
from torchfeat.filters.parts import in_parts


def fast_length(least: int) -> int:
    """Round up to a power of two times a small number."""
    return min([factor << ((least - 1) // factor).bit_length() for factor in (1, 3, 5, 7, 9, 15, 25)])


def spectra_of(kernels: Tensor, height: int, width: int) -> Tensor:
    """Return what `by_spectra` needs to correlate tiles of this size with kernels `(K, h, w)`."""
    if not kernels.is_cpu or not is_plain(kernels):
        return _spectra(kernels, height, width)
    # They cost as much as one tile. Kept by the kernels' values, they cannot go stale.
    return _kept_spectra(kernels.detach().numpy().tobytes(), kernels.dtype, kernels.shape, height, width)


@functools.lru_cache(4)
@torch.inference_mode(False)
def _kept_spectra(values: bytes, dtype: torch.dtype, shape: torch.Size, height: int, width: int) -> Tensor:
    return _spectra(torch.frombuffer(bytearray(values), dtype=dtype).view(shape), height, width)


def _spectra(kernels: Tensor, height: int, width: int) -> Tensor:
    pairs = F.pad(kernels / (height * width), (0, 0, 0, 0, 0, kernels.shape[0] % 2))
    down = torch.fft.ifft(torch.complex(pairs[0::2], pairs[1::2]), height, 1, "forward")
    return torch.fft.ifft(down, width, 2, "forward").contiguous()


def by_spectra(tiles: Tensor, shape: tuple[int, ...], out: Tensor | None, *, spectra: Tensor, step: int) -> Tensor:
    """Return the responses of `shape` `(B, C, K, rows, columns)` to tiles `(B, C, H, W)`, in `out` if that is given."""
    count, rows, columns = shape[2:]
    of_tiles = torch.fft.fft2(tiles)[:, :, None]
    groups = [group for (group,) in chunks(spectra, floats_each=4 * tiles.numel() // step**2)]
    sizes = [min(2 * group.shape[0], count - 2 * index * groups[0].shape[0]) for index, group in enumerate(groups)]

    def of_group(index: int, out: Tensor | None) -> Tensor:
        pairs = torch.view_as_real(filtered(of_tiles, groups[index], step))[..., :rows, :columns, :]
        if out is None:
            return pairs.movedim(5, 3).flatten(2, 3)[:, :, : sizes[index]]
        out[:, :, 0::2], out[:, :, 1::2] = pairs[..., 0], pairs[:, :, : sizes[index] // 2, :, :, 1]
        return out

    return in_parts(of_group, sizes, 2, out)


def filtered(spectrum: Tensor, gains: Tensor, step: int) -> Tensor:
    """Return every `step`-th row and column of the unscaled inverse transform of `spectrum * gains`.

    Their spectrum is the product folded onto itself, whose inverse is that much cheaper. `step` divides both sides.
    """
    values = spectrum if gains.is_complex() else torch.stack([spectrum.real, spectrum.imag])
    (first, *others), (gain, *rest) = (
        [part for strip in each.chunk(step, -2) for part in strip.chunk(step, -1)] for each in (values, gains)
    )
    folded = first * gain
    for part, gain in zip(others, rest, strict=True):
        # `addcmul` is not vectorised for complex numbers.
        folded = folded.add_(part * gain) if gains.is_complex() else folded.addcmul(part, gain)
    return torch.fft.ifft2(folded if gains.is_complex() else torch.complex(*folded.unbind()), norm="forward")
