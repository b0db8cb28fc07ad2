"""An image file as the pixels that a viewer shows."""

import contextlib
import importlib.util
import io
import re
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import Image, ImageCms, ImageFile, ImageOps

from keras_uda.data.depth import Span, in_eight_bits

File = str | IO[bytes]

# Raise it whenever a file would give other pixels, for stored features are named by it.
VERSION = 1
MAX_PIXELS = 300_000_000
# Pillow knows more, but some of those run another program on the file.
FORMATS: tuple[str, ...] = (
    "JPEG",
    "PNG",
    "BMP",
    "GIF",
    "TIFF",
    "WEBP",
    "AVIF",
    "JPEG2000",
    "PPM",
    "TGA",
)
# An extra, since its wheels are under the GPL.
READS_HEIF = importlib.util.find_spec("pillow_heif") is not None
FORMATS += ("HEIF",) * READS_HEIF
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".tga"),
    *(".webp", ".avif", ".heic", ".heif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
)
ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
MODES = {1: "L", 3: "RGB"}
# How a picture of another shape gets to a size.
SQUEEZE, CROP, PAD, WITHIN = "squeeze", "crop", "pad", "within"
_FITTERS: dict[str, Any] = {SQUEEZE: Image.Image.resize, CROP: ImageOps.fit, PAD: ImageOps.pad}


class _PillowLimit:
    """Pillow's own limit would refuse a 200-megapixel phone's pictures, and is global to the
    process. It is ours only while one of our threads has a file open.
    """

    def __init__(self) -> None:
        self.lock, self.readers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                self.users_own = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self.users_own and max(self.users_own, MAX_PIXELS)
            self.readers += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.readers -= 1
            if not self.readers:
                Image.MAX_IMAGE_PIXELS = self.users_own


_RAISED_LIMIT = _PillowLimit()
Image.init()
if READS_HEIF:
    importlib.import_module("pillow_heif").register_heif_opener()


def decode(
    file: File,
    size: tuple[int, int] | None,
    channels: int,
    white: float | None = None,
    fitting: str = SQUEEZE,
) -> np.ndarray:
    """uint8 `(height, width, channels)`: upright, in sRGB, over white, and resized to `size`.

    `white` is the value that shows as white if the file has more than 8 bits. Without it, each
    file is scaled by itself.
    """
    return decode_and_measure(file, size, channels, white, fitting)[0]


def decode_and_measure(
    file: File,
    size: tuple[int, int] | None,
    channels: int,
    white: float | None,
    fitting: str = SQUEEZE,
) -> tuple[np.ndarray, Span | None]:
    """The same, with the span of its values if the file has more than 8 bits."""
    with _opened(file) as opened:
        if size:  # A large JPEG decodes several times faster at a fraction of its size.
            opened.draft(None, (2 * max(size),) * 2)
        has_deep_colour = white is not None and _has_deep_colour(opened)
        ImageOps.exif_transpose(opened, in_place=True)
        profile = opened.info.get("icc_profile")
        image: Image.Image = opened
        span = None
        # `convert` would clip deeper pixels, and show nearly all of them white.
        if has_deep_colour or opened.mode.startswith(("I", "F")):
            values = _deep_colours(file, opened) if has_deep_colour else np.asarray(opened)
            pixels, span = in_eight_bits(values, opened.mode, white)
            image = Image.fromarray(pixels)
            if opened.mode == "RGBA":
                image.putalpha(opened.getchannel("A"))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        if image.mode not in ("L", "RGB", "CMYK"):
            image = image.convert("RGB")
        if size and fitting == WITHIN:
            image.thumbnail(size[::-1])
        elif size:
            image = _FITTERS[fitting](image, size[::-1], Image.Resampling.BILINEAR)
        if profile:
            image = _in_srgb(image, profile)
        return np.atleast_3d(np.asarray(image.convert(MODES[channels]))), span


@contextlib.contextmanager
def _opened(file: File) -> Iterator[ImageFile.ImageFile]:
    with _RAISED_LIMIT, Image.open(file, formats=FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width} x {opened.height} is over {MAX_PIXELS:,} pixels")
        yield opened


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return image.format in ("PNG", "TIFF") and any(
        re.fullmatch(r"RGB[AX]?;16[BLN]", _layout(tile)) for tile in image.tile
    )


def _deep_colours(file: File, high_bytes: Image.Image) -> np.ndarray:
    """Pillow keeps only a 16-bit colour's high byte. Told the other order, it keeps the low one."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with _opened(file) as low_bytes:
        for number, tile in enumerate(low_bytes.tile):
            layout = _layout(tile)[:-1] + other[_layout(tile)[-1]]
            arguments = (layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout
            low_bytes.tile[number] = tile._replace(args=arguments)
        ImageOps.exif_transpose(low_bytes, in_place=True)
        return (np.asarray(high_bytes, np.uint16) << 8 | np.asarray(low_bytes))[..., :3]


def is_image(path: str) -> bool:
    """Whether a file whose name does not tell starts like an image."""
    try:
        with _RAISED_LIMIT, Image.open(path, formats=[name for name in FORMATS if name != "TGA"]):
            return True
    except ERRORS:
        return False


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:  # A viewer too passes over a profile that does not fit.
        return image
    return converted or image
