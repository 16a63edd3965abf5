"""Correlating images with a bank of kernels: directly, through the FFT, or as in `separable`, all with one result.

    out[k, y, x] = sum over i, j of kernels[k, i, j] * image[step * y + i - h // 2, step * x + j - w // 2]

This is what OpenCV's `filter2D` and SciPy's `correlate` compute. No method uses cuDNN, so none runs in TF32.
"""

import functools
import math
from typing import NamedTuple, Protocol

from torch import Tensor

from torchfeat._runtime import chunks, empty, is_plain, op
from torchfeat.core.numerics import no_autocast
from torchfeat.filters.borders import extend
from torchfeat.filters.fourier import by_spectra, fast_length, spectra_of
from torchfeat.filters.parts import in_parts

METHODS = ("direct", "separable", "fft")


class Finish(Protocol):
    """A function of the responses at each pixel, which runs on pieces in cache. As an option, it is a named tuple."""

    def __call__(self, responses: Tensor) -> Tensor:
        """Turn `(B, C, K, H, W)` into `(B, D, H, W)`."""


_TILE, _GPU_TILE = 336, 2000
"""Larger images are cut into tiles, which bounds the kernels' spectra and keeps the work in cache."""


def fastest_method(count: int, height: int, width: int, step: int, *, separable: bool) -> str:
    """Choose by nanoseconds a pixel, as measured on a CPU."""
    costs = {"direct": height * width * (0.2 + 0.012 * count) / step**2, "fft": 3 + count * (0.3 + 1.2 / step**2)}
    if separable:
        costs["separable"] = count * (0.3 + 0.03 * (height + width))
    return min(costs, key=costs.__getitem__)


@op()
def in_tiles(
    images: Tensor,
    kernels: Tensor,
    *,
    fft: bool,
    border: str | None = None,
    step: int = 1,
    finish: Finish | None = None,
) -> Tensor:
    """Correlate `(B, C, H, W)` with kernels `(K, h, w)`, directly or through the FFT.

    Without a `border`, the result has only the positions at which the kernels lie inside the image.
    """
    down, across = (
        _Side.of(images.shape[dim], kernels.shape[dim], step, fft, images.is_cpu, inside=border is None)
        for dim in (-2, -1)
    )
    border = border or "zeros"
    in_place = is_plain(images, kernels)
    if fft and images.shape[0]:  # The FFT libraries refuse an empty batch.
        respond = functools.partial(by_spectra, spectra=spectra_of(kernels, down.length, across.length), step=step)
    else:
        respond = functools.partial(_by_product, kernels=kernels, step=step)

    def of_tile(tile: Tensor, rows: int, columns: int, out: Tensor | None) -> Tensor:
        shape = (*tile.shape[:2], kernels.shape[0], rows, columns)
        if finish is None:
            return respond(tile, shape, None if out is None else out.view(shape)).flatten(1, 2)
        result = finish(respond(tile, shape, tile.new_empty(shape) if in_place else None))
        return result if out is None else out.copy_(result)

    def of_images(images: Tensor, out: Tensor | None) -> Tensor:
        padded = extend(extend(images, -1, *across.margins, border), -2, *down.margins, border)
        tiles = padded.unfold(2, down.length, down.outputs[0] * step).unfold(3, across.length, across.outputs[0] * step)
        grid = [strip.unbind(2) for strip in tiles.unbind(2)]

        def of_strip(y: int, out: Tensor | None) -> Tensor:
            return in_parts(
                lambda x, place: of_tile(grid[y][x], down.outputs[y], across.outputs[x], place), across.outputs, 3, out
            )

        return in_parts(of_strip, down.outputs, 2, out)

    held = kernels.shape[0] * (finish is not None) // step**2 + (8 if fft else kernels[0].numel() // step**2 + 1)
    pieces = [piece for (piece,) in chunks(images, floats_each=images.shape[1] * down.length * across.length * held)]
    with no_autocast(images.device):
        out = None
        if in_place:
            nothing = images.new_empty(0, images.shape[1], kernels.shape[0], 1, 1)
            channels = images.shape[1] * kernels.shape[0] if finish is None else finish(nothing).shape[1]
            out = empty((len(images), channels, sum(down.outputs), sum(across.outputs)), images)
        sizes = [piece.shape[0] for piece in pieces]
        return in_parts(lambda index, place: of_images(pieces[index], place), sizes, 0, out)


def tile_area(images: Tensor, extent: int) -> int:
    """Return the pixels of the tiles in which `in_tiles` applies square kernels inside `images` through the FFT."""
    return math.prod([_Side.of(size, extent, 1, True, images.is_cpu, inside=True).length for size in images.shape[2:]])


class _Side(NamedTuple):
    """How one side of an image is cut into tiles."""

    outputs: list[int]
    """Those of each tile."""
    length: int
    margins: tuple[int, int]

    @classmethod
    def of(cls, size: int, extent: int, step: int, fft: bool, on_cpu: bool, *, inside: bool) -> "_Side":
        """Plan for kernels that are `extent` long."""
        last, before = (size - extent, 0) if inside else (size - 1, extent // 2)
        total = last // step + 1
        each = (total - 1) // (last // max(_TILE if on_cpu else _GPU_TILE, 3 * extent, step) + 1) + 1
        length = (each - 1) * step + extent
        length = fast_length((length - 1) // step + 1) * step if fft else length
        each = min(total, (length - extent) // step + 1)
        outputs = [min(each, total - start) for start in range(0, total, each)]
        after = (len(outputs) - 1) * each * step + length - size - before
        return cls(outputs, length, (before, max(0, after)))


def _by_product(tiles: Tensor, shape: tuple[int, ...], out: Tensor | None, *, kernels: Tensor, step: int) -> Tensor:
    patches = tiles.unfold(2, kernels.shape[1], step).unfold(3, kernels.shape[2], step)[:, :, : shape[3], : shape[4]]
    patches = patches.permute(0, 1, 4, 5, 2, 3).flatten(4, 5).flatten(2, 3).flatten(0, 1)
    responses = kernels.flatten(1).expand(patches.shape[0], -1, -1).bmm(patches).view(shape)
    return responses if out is None else out.copy_(responses)
