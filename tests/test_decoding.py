"""The model sees what an image viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from keras_uda.data import load
from keras_uda.data.decoding import decode
from keras_uda.data.reading import Reading
from keras_uda.ops.resizing import resize
from tests.support import numpy


def seen(image, format="png", size=None, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return decode(file.getvalue(), size, 3)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[("RGB", f) for f in ("jpeg", "png", "bmp", "tiff", "webp", "avif", "jpeg2000", "ppm")],
        *[("P", "gif"), ("P", "png"), ("RGBA", "png"), ("CMYK", "jpeg"), ("CMYK", "tiff")],
        *[("YCbCr", "jpeg"), ("LAB", "tiff"), ("RGB", "tga"), ("RGB", "heif")],
    ],
)
def test_formats_and_colour_modes(mode, format):
    image = Image.new("RGB", (16, 16), (204, 102, 51)).convert(mode)
    assert np.abs(seen(image, format, (4, 4)) - np.array([204, 102, 51])).max() <= 4


@pytest.mark.parametrize(
    ("grey", "format"),
    [
        (np.uint8(128), "jpeg"),
        (np.uint16(0x8080), "png"),
        (np.uint16(0x8080), "tiff"),
        (np.uint16(0x8080), "ppm"),
        (np.int32(2**30), "tiff"),
        (np.float32(0.5), "tiff"),
        (np.float32(128), "tiff"),
    ],
)
def test_every_depth_is_scaled_and_not_clipped(grey, format):
    assert (seen(Image.fromarray(np.full((2, 2), grey)), format) == 128).all()


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparent_pixels_are_white(mode, options):
    (image := Image.new(mode, (2, 2))).paste(1 if mode == "P" else "red", (0, 0, 2, 1))
    assert (seen(image, **options)[1] == 255).all()


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp"])
def test_the_orientation_tag_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    left_half_white = np.repeat([[255, 0]], 16, axis=1).repeat(16, axis=0).astype("uint8")
    pixels = seen(Image.fromarray(left_half_white), format, exif=exif)
    assert pixels.shape == (32, 16, 3)
    assert pixels[:12].min() > 240 and pixels[20:].max() < 15


def test_a_colour_profile_is_applied_and_a_broken_one_passed_over():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    red = Image.new("RGB", (2, 2), (255, 0, 0))
    assert np.abs(seen(red, icc_profile=swapped) - np.array([0, 0, 255])).max() <= 2
    assert (seen(red, icc_profile=b"broken") == (255, 0, 0)).all()


def test_too_many_pixels_are_refused_from_the_header_alone():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I", 13) + header + struct.pack(">II", zlib.crc32(header), 0) + b"IDAT"
    with pytest.raises(ValueError, match="over 300,000,000 pixels"):
        decode(b"\x89PNG\r\n\x1a\n" + chunks, (8, 8), 3)


def test_pillow_s_limit_is_neither_changed_nor_in_the_way(monkeypatch):
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 4 // 3
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert seen(Image.new("RGB", (9, 9))).shape == (9, 9, 3)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("size", [(17, 41), (41, 17), (30, 75)])
def test_tall_and_wide_files_are_resized_as_an_export_resizes_them(size, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype="uint8")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    rows = load(tmp_path).rows.read_as((23, 23, 3), Reading(resampling="bicubic"))
    served = numpy(resize(np.float32(pixels)[None], (23, 23), "bicubic"))
    np.testing.assert_array_equal(rows.take(np.arange(1)), served)
