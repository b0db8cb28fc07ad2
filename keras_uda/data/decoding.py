"""An image file as the pixels that a viewer shows."""

import io
import threading
from typing import IO

import numpy as np
import pi_heif
from PIL import Image, ImageCms, ImageOps

# Raise it whenever a file would give other pixels, for stored features are named by it.
VERSION = 1
MAX_PIXELS = 300_000_000
# Pillow knows more, but some of those run another program on the file.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".tga"),
    *(".webp", ".avif", ".heic", ".heif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
)
ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
MODES = {1: "L", 3: "RGB"}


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
pi_heif.register_heif_opener()


def decode(file: str | IO[bytes], size: tuple[int, int] | None, channels: int) -> np.ndarray:
    """uint8 `(height, width, channels)`: upright, in sRGB, over white, and resized to `size`."""
    with _RAISED_LIMIT, Image.open(file, formats=FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width} x {opened.height} is over {MAX_PIXELS:,} pixels")
        if size:  # A large JPEG decodes several times faster at a fraction of its size.
            opened.draft(None, (2 * max(size),) * 2)
        ImageOps.exif_transpose(opened, in_place=True)
        profile = opened.info.get("icc_profile")
        image = _in_eight_bits(opened)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if image.mode not in ("L", "RGB", "CMYK"):
            image = image.convert("RGB")
        if size:
            image = image.resize(size[::-1], Image.Resampling.BILINEAR)
        if profile:
            image = _in_srgb(image, profile)
        return np.atleast_3d(np.asarray(image.convert(MODES[channels])))


def is_image(path: str) -> bool:
    """Whether a file whose name does not tell starts like an image."""
    try:
        with _RAISED_LIMIT, Image.open(path, formats=[name for name in FORMATS if name != "TGA"]):
            return True
    except ERRORS:
        return False


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """`convert` would clip deeper pixels, and show nearly all of them white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    # These modes do not say what white is: take the usual value that holds the brightest pixel.
    whites = (1, 255, 2**16 - 1) if image.mode == "F" else (2**16 - 1,)
    white = next((white for white in whites if values.max() <= 1.05 * white), 2**31 - 1)
    return Image.fromarray(np.round(np.clip(values / white, 0, 1) * 255).astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:  # A viewer too passes over a profile that does not fit.
        return image
    return converted or image
