"""Pictures inside the page. Pillow makes them, in less time than matplotlib takes to import."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import PIL.Image
import PIL.ImageDraw
from torch import Tensor

from torchfeat.data.dataset import Image
from torchfeat.data.images import shrunk
from torchfeat.viz.shades import visible

_THUMBNAIL, _FIGURE, _SMALL_FILE = 200, 1000, 60_000


class Picture(NamedTuple):
    """An image as a `data:` address. A coarse one is enlarged without smoothing."""

    source: str
    caption: str
    detail: str = ""
    is_coarse: bool = False


def thumbnail(image: Image, caption: str) -> Picture:
    """Show an image small, above a caption and its name."""
    return _encoded(_as_pillow(shrunk(image, _THUMBNAIL).read("rgb")), _THUMBNAIL, caption, image.name)


def tile(pixels: Tensor, caption: str) -> Picture:
    """Show grey or RGB pixels `(C, H, W)` one by one."""
    return _encoded(_as_pillow(pixels), _THUMBNAIL, caption)


def figure(png: bytes, caption: str) -> Picture:
    """Show a PNG file: as it is if it is a plot or otherwise small, and else compressed as a photograph."""
    if len(png) <= _SMALL_FILE:
        return Picture(_address(png, "png"), caption)
    return _encoded(PIL.Image.open(io.BytesIO(png)).convert("RGB"), _FIGURE, caption)


def strokes(ends: Tensor, brightness: Tensor, size: Sequence[int], caption: str) -> Picture:
    """Show lines `(N, 2, 2)` of (x, y) in an image of a (height, width), the brighter over the darker."""
    scale = 3 * _THUMBNAIL / max(size)  # Drawn large and then shrunk, since Pillow's lines are jagged.
    canvas = PIL.Image.new("L", (round(size[1] * scale), round(size[0] * scale)))
    pen, order = PIL.ImageDraw.Draw(canvas), brightness.argsort()
    for line, shade in zip(
        (ends[order] * scale).flatten(1).tolist(), (255 * brightness[order] ** 0.7).tolist(), strict=True
    ):
        if shade >= 8:
            pen.line(line, int(shade), width=5)
    return _encoded(canvas, 3 * _THUMBNAIL // 2, caption)


def _as_pillow(pixels: Tensor) -> PIL.Image.Image:
    return PIL.Image.fromarray((visible(pixels) * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy())


def _encoded(image: PIL.Image.Image, side: int, caption: str, detail: str = "") -> Picture:
    image.thumbnail((side, side))
    is_coarse, content = max(image.size) <= 64, io.BytesIO()
    kind = "png" if is_coarse else "jpeg"
    image.save(content, kind, quality=85)
    return Picture(_address(content.getvalue(), kind), caption, detail, is_coarse)


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
