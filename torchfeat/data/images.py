"""Reading one image file, as a viewer shows it and at its full depth.

The format is told from the content. EXIF rotation is applied, and transparent pixels are laid over white.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from torchfeat.core.checks import check_choice
from torchfeat.core.layout import to_float
from torchfeat.core.reshape import resize
from torchfeat.filters.color import to_gray

T = TypeVar("T")

COLORS = ("gray", "rgb")
MAX_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


class UnreadableImageError(ValueError):
    """A file cannot be used as an image. The message names it and the cause."""


class NotAnImageError(UnreadableImageError):
    """A file does not begin as any supported image does."""


class ImageOnDisk(NamedTuple):
    """An image that has been checked but not decoded."""

    name: str
    size: tuple[int, int]
    """Height and width."""
    path: Path
    is_shrunk: bool = False
    """Whether `size` is less than the file's."""
    is_plain_jpeg: bool = False
    """Whether it is a whole grey or RGB JPEG that needs no rotation, so that its header need not be parsed again."""

    def read(self, color: str) -> Tensor:
        """Return the pixels `(C, H, W)`, as `uint8` or, if they are deeper, in floating point."""
        if self.is_plain_jpeg and not self.is_shrunk:
            return _decode_plain_jpeg(self.path, color)
        return _decode(self.path, color, self.size if self.is_shrunk else None)


def shrunk(image: T, max_side: int) -> T:
    """Return an image on disk as one whose longer side is at most `max_side`. Any other image stays as it is."""
    if not isinstance(image, ImageOnDisk) or max(image.size) <= max_side:
        return image
    height, width = (max(1, round(side * max_side / max(image.size))) for side in image.size)
    return image._replace(size=(height, width), is_shrunk=True)


def read_image(path: str | os.PathLike[str], color: str = "rgb") -> Tensor:
    """Read a JPEG, PNG, PGM, PPM, BMP, GIF, TIFF or WebP file as float32 `(C, H, W)`.

    Integers are scaled to [0, 1] by their type's maximum. Floating point values stay as they are.

    Args:
        path: The file.
        color: `"gray"` gives one channel and `"rgb"` three, whatever the file has.
    """
    return to_float(_decode(Path(path).expanduser(), check_choice("color", color, COLORS)))


def inspect_image(path: Path, name: str) -> ImageOnDisk:
    """Check that a file is one whole image. A JPEG or PNG that ends as it should is not decoded for this."""
    with _opened(path) as image:
        assert image.fp
        width, height = image.size
        image.fp.seek(-8, os.SEEK_END)
        if not (is_whole := image.fp.read().endswith(_ENDINGS.get(str(image.format), ()))):
            image.load()
            width, height = image.size
        is_turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        is_plain_jpeg = is_whole and image.format == "JPEG" and image.mode in ("L", "RGB") and _is_upright(image)
        return ImageOnDisk(name, (width, height) if is_turned else (height, width), path, is_plain_jpeg=is_plain_jpeg)


def _is_upright(image: Image.Image) -> bool:
    return not image.info.keys() & {"exif", "xmp"} or image.getexif().get(ExifTags.Base.Orientation, 1) == 1


def _decode_plain_jpeg(path: Path, color: str) -> Tensor:
    """Decode with libjpeg-turbo, as Pillow does, but in one call that leaves Python's lock to the other threads."""
    from imagecodecs import Jpeg8Error, jpeg8_decode

    try:
        if not (content := path.read_bytes()).endswith(_ENDINGS["JPEG"]):
            raise EOFError("it has been cut short")
        pixels = jpeg8_decode(content, outcolorspace="GRAYSCALE" if color == "gray" else "RGB")
    except (EOFError, Jpeg8Error, OSError, ValueError) as error:
        raise _unreadable(path, error) from error
    return torch.from_numpy(pixels[None] if color == "gray" else np.ascontiguousarray(pixels.transpose(2, 0, 1)))


def _unreadable(path: Path, error: Exception) -> UnreadableImageError:
    return UnreadableImageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image, and put its name into any error inside the block."""
    too_large = f"it has more than {MAX_PIXELS:,} pixels; shrink it, or cut it into tiles"
    try:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            # Cameras put previews and depth maps into further frames of a JPEG, which Pillow then calls MPO.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise ValueError("it has several pages or frames; save each as a file of its own")
            yield image
    except UnidentifiedImageError:
        cause = f"damaged, or not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}" if path.stat().st_size else "empty"
        raise NotAnImageError(f"cannot read {path}: it is {cause}") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"cannot read {path}: {too_large}") from None
    except (EOFError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise _unreadable(path, error) from error


def _decode(path: Path, color: str, size: tuple[int, int] | None = None) -> Tensor:
    with _opened(path) as image:
        # A JPEG can decode its luma alone, and at a half, a quarter or an eighth of its size, which is much faster.
        least = size and _oriented((2 * size[0], 2 * size[1]), image.width, image.height)
        image.draft("L" if color == "gray" else None, least)  # The last step is left to a better filter.
        if white := _deep_color_scale(image):
            pixels = _deep_color(path, white)
        elif image.mode.startswith(("I", "F")):
            pixels = _channels_first(_upright(image), np.float32) / (1 if image.mode == "F" else 65535)
            if not pixels.isfinite().all():
                raise ValueError("it holds NaN or infinity")
        else:
            flat = _over_white(_upright(image)) if image.has_transparency_data else _upright(image)
            mode = "L" if color == "gray" else "RGB"
            flat = flat if flat.mode == mode else flat.convert(mode)
            if size:
                flat = flat.resize(_oriented(size, flat.width, flat.height), Image.Resampling.BILINEAR)
            return _channels_first(flat, np.uint8)
    if size:
        pixels = resize(pixels[None], _oriented(size, pixels.shape[1], pixels.shape[2]))[0]
    return to_gray(pixels[None])[0] if color == "gray" else pixels.expand(3, -1, -1).contiguous()


def _oriented(size: tuple[int, int], first: int, second: int) -> tuple[int, int]:
    """Put the longer of two sides where an image has it, which its rotation may have changed."""
    return (max(size), min(size)) if first > second else (min(size), max(size))


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _channels_first(image: Image.Image, dtype: type) -> Tensor:
    return torch.from_numpy(np.array(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), dtype, order="C"))


def _over_white(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _deep_color_scale(image: ImageFile.ImageFile) -> int | None:
    """Return the value of white if the file has colour of more than 8 bits."""
    for tile in image.tile[:1]:
        if tile.codec_name == "ppm" and image.mode == "RGB" and isinstance(tile.args, tuple) and tile.args[-1] > 255:
            return tile.args[-1]
        if _raw_mode(tile).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
            return 65535
    return None


def _deep_color(path: Path, white: int) -> Tensor:
    """Read 16-bit colour. Pillow keeps only the high bytes, so it reads the file again in the other byte order."""
    halves = []
    for byte_order in ({}, _OTHER_ORDER):
        with _opened(path) as image:
            for index, tile in enumerate(image.tile):
                tile = tile._replace(codec_name="raw", args="RGB;16B") if tile.codec_name == "ppm" else tile
                mode = _raw_mode(tile)[:-1] + byte_order.get(_raw_mode(tile)[-1], _raw_mode(tile)[-1])
                image.tile[index] = tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
            halves.append(_channels_first(_upright(image), np.float32))
    pixels = (halves[0] * 256 + halves[1]) / white
    return pixels if len(pixels) == 3 else 1 - pixels[3] * (1 - pixels[:3])
