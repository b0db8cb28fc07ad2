"""An image file as the pixels that a viewer shows."""

import contextlib
import functools
import hashlib
import importlib.util
import io
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageFile

from keras_uda.data import depth, dicom, scientific
from keras_uda.data.depth import Span, Window
from keras_uda.data.reading import Reading
from keras_uda.data.scientific import MAX_PIXELS, Raster

# Raise it whenever a file would give other pixels, for stored features are named by it.
VERSION = 3
# Pillow knows more, but some of those run another program on the file.
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA"]
# An extra, since its wheels are under the GPL.
READS_HEIF = importlib.util.find_spec("pillow_heif") is not None
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".tga"),
    *(".webp", ".avif", ".heic", ".heif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".dcm", ".dicom"),
)
JPEG_XL_ADVICE = "JPEG XL, which is not read. Convert it to PNG, as djxl does"
MODES = {1: "L", 3: "RGB"}
PICTURE_BYTES = 8
_CHECKED_SIDE, _ORIENTATION = 8, 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
    FORMATS.append("HEIF")


def decode(
    content: bytes,
    size: tuple[int, int] | None,
    channels: int,
    reading: Reading = Reading(),  # noqa: B008  It is frozen.
    window: Window | None = None,
) -> np.ndarray:
    """`(height, width, channels)`, at `size`: uint8, or float32 from a model's own resizing.

    `window` scales a file of more than 8 bits. Without it, each file is scaled by itself.
    """
    image = picture(content, reading, window).convert(MODES[channels])
    if size and reading.resize:
        return reading.resize(np.atleast_3d(np.asarray(image)))
    if size:
        # Pillow rounds after each axis, and picks their order by the shape. An export cannot.
        resampling = Image.Resampling[reading.resampling.upper()]
        image = image.resize((size[1], image.height), resampling).resize(size[::-1], resampling)
    return np.atleast_3d(np.asarray(image))


def picture(
    content: bytes, reading: Reading, window: Window | None, least_side: int | None = None
) -> Image.Image:
    """The image upright, in sRGB, and with any transparency over white.

    With `least_side`, a JPEG may come at a fraction of its size, which is several times faster.
    """
    return _shown(_opened(content, reading, least_side), window)


def examine(content: bytes, reading: Reading) -> tuple[Span | None, bytes]:
    """Decode a file at the least size that still shows any fault. Returns the span of its values,
    if it has more than 8 bits, and a hash of its pixels that no change of its metadata alters.
    """
    found, span = _opened(content, reading, _CHECKED_SIDE), None
    if isinstance(found, Raster):
        pixels = found.values
        span = None if pixels.dtype == np.uint8 else depth.span_of(pixels)
    else:
        pixels = np.asarray(found.convert("RGBA") if found.mode == "P" else found)
    digest = hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes())
    if getattr(found, "format", None) in ("JPEG", "MPO"):
        # It was decoded at an eighth of its size. The detail lies between its header and its end.
        with _by_pillow(content) as image:
            assert image.fp is not None
            digest.update(image.fp.read().partition(b"\xff\xd9")[0])
    _shown(found, span and depth.window_of_one(span))
    return span, digest.digest()[:PICTURE_BYTES]


def _shown(found: Raster | Image.Image, window: Window | None) -> Image.Image:
    if isinstance(found, Raster):
        values, orientation, profile = found.values, found.orientation, found.profile
        if values.dtype != np.uint8:
            window = window or depth.window_of_one(depth.span_of(values))
            values = depth.in_eight_bits(values, window)
        values = 255 - values if found.is_negative else values
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if found.opacity is not None:
            image.putalpha(Image.fromarray(found.opacity))
    else:
        image, orientation, profile = found, _orientation(found), found.info.get("icc_profile")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # Some programs leave an unused alpha channel at 0. Nobody saves a wholly clear picture.
        if image.getchannel("A").getbbox():
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return image.transpose(_UPRIGHT[orientation]) if orientation in tuple(_UPRIGHT) else image


def _opened(content: bytes, reading: Reading, least_side: int | None) -> Raster | Image.Image:
    page = None
    if dicom.is_dicom(content):
        return dicom.read_dicom(content, reading)
    if scientific.is_tiff(content):
        if isinstance(found := scientific.read_tiff(content, reading), Raster):
            return found
        page = found
    with _by_pillow(content) as image:
        # A phone's JPEG or HEIC holds further pictures, such as a depth map, beside its own.
        if page is None and image.format not in ("MPO", "HEIF"):
            page, *others = scientific.chosen_pages(getattr(image, "n_frames", 1), reading.pages)
            if others:
                raise ValueError("its frames cannot be joined. Choose one of them as `pages`")
        if page:
            image.seek(page)
        if least_side:
            image.draft(None, (least_side, least_side))
        if (values := _deep_values(content, image)) is None:
            image.load()
            if not image.mode.startswith(("I", "F")):  # `convert` would clip those.
                return image
            return Raster(np.atleast_3d(np.asarray(image)), orientation=_orientation(image))
        values, opacity = np.atleast_3d(values), None
        if values.shape[2] in (2, 4):
            opaque = max(int(values[..., -1].max()), 1) if image.format != "PNG" else 2**16 - 1
            opacity = np.round(values[..., -1] * (255 / opaque)).astype(np.uint8)
            values = values[..., :-1]
        return Raster(values, opacity, False, _orientation(image), image.info.get("icc_profile"))


def _deep_values(content: bytes, image: ImageFile.ImageFile) -> np.ndarray | None:
    """The values of a file of more than 8 bits, if Pillow would keep only their high bytes."""
    import imagecodecs

    if image.format == "PNG" and content[24] == 16:
        return np.asarray(imagecodecs.png_decode(content))
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        # The codestream's header gives the first component's bits, less one (ITU-T T.800, A.5.1).
        bits = content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1
        return np.asarray(imagecodecs.jpeg2k_decode(content)) if bits > 8 else None
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, start, arguments = image.tile[0]
        if isinstance(arguments, tuple) and (white := arguments[-1]) > 255:
            body, count = content[start:], 3 * image.height * image.width
            values = np.frombuffer(body, ">u2", count) if decoder == "ppm" else body.split()[:count]
            # Scaled to 16 bits, as Pillow scales a grey one.
            scaled = np.round(np.array(values).astype(float) * ((2**16 - 1) / white))
            return np.asarray(scaled, np.uint16).reshape(image.height, image.width, 3)
    return None


@contextlib.contextmanager
def _by_pillow(content: bytes) -> Iterator[ImageFile.ImageFile]:
    with _RAISED_LIMIT:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        scientific.check_size(*image.size)
        yield image


def _orientation(image: Image.Image) -> Any:
    # A viewer, too, shows a picture whose tags it cannot read.
    with contextlib.suppress(Exception):
        return image.getexif().get(_ORIENTATION)


def is_image(path: str) -> bool:
    """Whether a file whose name does not tell starts like an image."""
    try:
        with open(path, "rb") as file:
            if scientific.is_tiff(start := file.read(132)) or dicom.is_dicom(start):
                return True
        with _RAISED_LIMIT, Image.open(path, formats=[name for name in FORMATS if name != "TGA"]):
            return True
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        return False


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` for one of sRGB's own profiles, and for one that does not fit, as in a viewer."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        # Without its cache, one transform can serve several threads.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
    levels = np.linspace(0, 255, 18).astype(np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(18, -1, 3)
    moved = np.asarray(transform.apply(Image.fromarray(colours).convert(mode)), int) - colours
    return transform if np.abs(moved).max() > 1 else None
