import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage import data
from torch.testing import assert_close

from torchfeat.data import read_image, read_images
from torchfeat.data.images import UnreadableImageError, inspect_image
from torchfeat.data.samples import sample_file

RGB = data.astronaut()[100:140, 200:260]
PHOTO = Image.fromarray(RGB)
DEEP = np.random.default_rng(0).integers(0, 4096, (5, 7, 3), np.uint16)


def tensor(array, top=255):
    return torch.from_numpy(np.atleast_3d(array) / np.float32(top)).permute(2, 0, 1)


def png(width, height, depth, kind, rows):
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    header = struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.JPG"


@pytest.mark.parametrize(
    ("kind", "mode", "error"),
    [
        *((kind, "RGB", 0) for kind in ("PNG", "PPM", "BMP", "TIFF", "WEBP")),
        *(("JPEG", "RGB", 0.02), ("JPEG", "CMYK", 0.02), ("TIFF", "CMYK", 0)),
        *(("PNG", "RGBA", 0), ("GIF", "RGB", 0.02), ("PNG", "P", 0.02)),
    ],
)
def test_formats_and_modes_whatever_the_extension(path, kind, mode, error):
    PHOTO.convert(mode, palette=Image.Palette.ADAPTIVE).save(path, kind, lossless=True, quality=95)
    assert inspect_image(path, "").size == (40, 60)
    assert (read_image(path) - tensor(RGB)).abs().mean() <= error
    assert (read_image(path, "gray") - tensor(PHOTO.convert("L"))).abs().mean() <= error


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "1"), ("PPM", "1"), ("PPM", "L"), ("PNG", "LA"), ("TIFF", "L")])
def test_grey_files_give_three_equal_channels(path, kind, mode):
    PHOTO.convert(mode).save(path, kind)
    assert_close(read_image(path), tensor(PHOTO.convert(mode).convert("RGB")))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(path, kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RGB, turns)).save(path, kind, exif=exif, lossless=True, quality=95)
    assert inspect_image(path, "").size == (40, 60)
    assert (read_image(path) - tensor(RGB)).abs().mean() < 0.02


def test_a_drawing_on_a_transparent_ground_is_seen_on_white(path):
    Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)).save(path, "PNG")
    assert read_image(path, "gray").flatten().tolist() == [1, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda path, pixels: tifffile.imwrite(path, pixels),
        lambda path, pixels: tifffile.imwrite(path, pixels, byteorder=">"),
        lambda path, pixels: tifffile.imwrite(path, pixels, compression="zlib"),
        lambda path, pixels: path.write_bytes(png(7, 5, 16, 2 if pixels.ndim == 3 else 0, pixels.astype(">u2"))),
        lambda path, pixels: path.write_bytes(b"P%d 7 5 65535\n" % (3 + pixels.ndim) + pixels.astype(">u2").tobytes()),
    ],
    ids=["tiff", "big-endian tiff", "compressed tiff", "png", "pnm"],
)
@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0]], ids=["rgb", "gray"])
def test_sixteen_bits_are_all_kept(path, write, pixels):
    write(path, pixels)
    assert_close(read_image(path), tensor(pixels, 65535).expand(3, -1, -1), atol=1e-7, rtol=0)


def test_floats_keep_their_range(path):
    tifffile.imwrite(path, np.array([[0.5, -2, 300]], np.float32))
    assert read_image(path, "gray").flatten().tolist() == [0.5, -2, 300]
    tifffile.imwrite(path, np.array([[0.5, np.nan]], np.float32))
    with pytest.raises(UnreadableImageError, match="NaN"):
        read_image(path)


def test_a_camera_jpeg_with_a_preview_is_one_image(path):
    PHOTO.save(path, "MPO", save_all=True, append_images=[PHOTO.resize((6, 4))])
    assert read_image(path).shape == (3, 40, 60)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_stack_is_refused(path, kind):
    PHOTO.save(path, kind, save_all=True, append_images=[PHOTO.rotate(90)])
    with pytest.raises(UnreadableImageError, match=r"image\.JPG: it has several pages"):
        inspect_image(path, "")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM", "BMP", "TIFF", "GIF", "WEBP"])
@pytest.mark.parametrize("share", [0, 0.004, 0.05, 0.9])
def test_a_truncated_file_is_named_before_it_is_needed(path, kind, share):
    PHOTO.save(path, kind)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UnreadableImageError, match=r"image\.JPG: \w"):
        inspect_image(path, "")


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(path, side):
    path.write_bytes(png(side, side, 8, 0, []))
    with pytest.raises(UnreadableImageError, match="more than 80,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize("color", ["gray", "rgb"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{}, {"progressive": True, "subsampling": 0}, {"keep_rgb": True, "subsampling": 0}])
def test_a_listed_jpeg_decodes_as_one_that_is_read_alone(tmp_path, color, mode, options):
    file = tmp_path / "cat.jpg"
    Image.open(sample_file("chelsea.png")).convert(mode).save(file, **options)
    (listed,) = read_images(tmp_path)
    assert listed.is_plain_jpeg
    assert (listed.read(color) / 255).equal(read_image(file, color))
    luma = torch.from_numpy(np.array(Image.open(file).convert("L")))
    assert (listed.read("gray")[0].float() - luma).abs().mean() < 0.1
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"cat\.jpg"):
        listed.read(color)
