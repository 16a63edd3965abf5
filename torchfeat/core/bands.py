"""Cutting a large image into bands of rows, where chunks of whole images would be far larger than a CPU's cache.

Each temporary of a 12-megapixel image would also get fresh pages from the system, which costs more than the arithmetic.
"""

from collections.abc import Callable

from torch import Tensor

from torchfeat.core.chunks import chunk_length, empty, map_chunks
from torchfeat.core.fusion import expecting, is_plain

_ROWS_A_SHARED_ROW = 8
"""A band is at least this many times as high as the rows that it shares with its neighbours."""


def map_bands(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    *,
    floats_a_pixel: int,
    reach: tuple[int, int] = (0, 0),
    step: int = 1,
    rows: int | None = None,
) -> Tensor:
    """Return `function(images)`, from `(B, C, H, W)` to `(B, ..., H', W')`, by chunks of images or by bands of one.

    Args:
        function: It must treat all rows alike, but for the borders.
        images: A batch.
        floats_a_pixel: How many numbers the work on one pixel touches.
        reach: Row i of the result depends on the rows from `step * i - reach[0]` to `step * i + reach[1]`.
        step: See `reach`.
        rows: H'. The default counts each row `step * i` of the images.
    """
    height, width = images.shape[2:]
    if not is_plain(images) or not images.is_cpu or not len(images):
        return map_chunks(function, images, floats_each=floats_a_pixel * height * width)
    each = -(-max(2 * chunk_length(floats_a_pixel * width, images.device), _ROWS_A_SHARED_ROW * sum(reach)) // step)
    rows, lead = rows or -(-height // step), -(-reach[0] // step)
    if rows < 2 * each:
        return map_chunks(function, images, floats_each=floats_a_pixel * height * width)
    bands = rows // each
    result = None
    with expecting(len(images) * bands):
        for index, image in enumerate(images.split(1)):
            for first, end in [(rows * band // bands, rows * (band + 1) // bands) for band in range(bands)]:
                start = max(first - lead, 0)
                part = function(image[:, :, step * start : step * (end - 1) + reach[1] + 1])
                result = (
                    empty((len(images), *part.shape[1:-2], rows, part.shape[-1]), part) if result is None else result
                )
                result[index, ..., first:end, :] = part[0, ..., first - start : end - start, :]
    assert result is not None
    return result
