"""An image file's raw values, and how to read those of a TIFF file by its tags."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_uda.data.reading import Reading

MAX_PIXELS = 300_000_000
# An alpha channel is mostly wholly opaque or wholly clear. Infrared or a stain is not.
_MIN_PLAIN_ALPHA = 0.9


class Raster(NamedTuple):
    """A file's values, `(height, width, 1 or 3)`, and what it says of them.

    Attributes:
        opacity: `(height, width)`, in 0..255.
        is_negative: whether its least value is white.
    """

    values: np.ndarray
    opacity: np.ndarray | None = None
    is_negative: bool = False
    orientation: Any = 1
    profile: bytes | None = None


def is_tiff(content: bytes) -> bool:
    return content[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def check_size(width: int, height: int, bands: int = 1) -> None:
    if width * height > MAX_PIXELS or width * height * bands > 4 * MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over {MAX_PIXELS:,} pixels")


def chosen_pages(count: int, pages: Sequence[int]) -> list[int]:
    """Which of a file's `count` pages to read, counted from 0."""
    if count == 1:
        return [0]
    if not pages or max(pages) > count:
        raise ValueError(
            f"it has {count} pages or frames. Choose one, as in `pages=1`, or three grey ones to "
            "show as red, green and blue"
        )
    return [page - 1 for page in pages]


def of_pages(count: int, pages: Sequence[int], read: Callable[[int], Raster]) -> Raster:
    first, *others = rasters = [read(page) for page in chosen_pages(count, pages)]
    if any(each.values.shape != (*first.values.shape[:2], 1) for each in rasters) and others:
        raise ValueError("three `pages` must be grey, and of one size. Choose one")
    return first._replace(values=np.concatenate([each.values for each in rasters], axis=2))


def read_tiff(content: bytes, reading: Reading) -> Raster | int:
    """The file's values; or the number of its page, if Pillow must convert the colours."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    # An OME file describes its whole set of files. Its own pages are what is read.
    with tifffile.TiffFile(io.BytesIO(content), is_ome=False) as file:
        pages = [page.aspage() for page in file.pages]
        # The others are previews, or the levels of a pyramid.
        below = [each.aspage() for page in pages if page.is_reduced for each in page.pages or ()]
        whole = [page for page in pages + below if not (page.is_reduced or page.is_mask)] or pages
        first = whole[chosen_pages(len(whole), reading.pages)[0]]
        if first.photometric in (kinds.CFA, kinds.LINEAR_RAW):
            raise ValueError("it is a camera's raw file. Develop it to TIFF or JPEG")
        is_jpeg = (
            first.photometric == kinds.YCBCR and first.compression == tifffile.COMPRESSION.JPEG
        )
        if first.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB) and not is_jpeg:
            return pages.index(first)
        if whole == pages[:1] and (stack := file.series[0]).size > first.size:
            raise ValueError(f"it is a stack of shape {stack.shape}. Save its slices as pages")
        return of_pages(len(whole), reading.pages, lambda n: _of_tiff_page(whole[n], reading.bands))


def _of_tiff_page(page: Any, bands: Sequence[int]) -> Raster:
    import tifffile

    check_size(page.imagewidth, page.imagelength, page.samplesperpixel * page.imagedepth)
    if page.imagedepth > 1 or page.dtype.kind not in "biuf":
        raise ValueError("it holds a volume, or complex numbers. Save its pictures as pages")
    values, count = page.asarray(maxworkers=1), page.samplesperpixel
    values = np.moveaxis(values, page.axes.index("S"), -1) if count > 1 else values[..., None]
    if page.bitspersample < 8:
        values = (values * (255 // (2**page.bitspersample - 1))).astype(np.uint8)
    if "GDAL_NODATA" in page.tags and values.dtype != np.uint8:
        values = np.where(values == page.nodata, np.nan, values.astype(np.float32))
    colours = 3 if page.photometric > tifffile.PHOTOMETRIC.MINISBLACK else 1
    opacity = None
    if bands and max(bands) <= count:
        values = values[..., [band - 1 for band in bands]]
    elif count == colours + 1 and any(page.extrasamples) and _is_alpha(values[..., -1]):
        shares = values[..., -1] / _opaque(values)
        values, opacity = values[..., :-1], np.uint8(np.round(255 * shares))
        if page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA:
            values = (values / np.maximum(shares, 1e-6)[..., None]).astype(values.dtype)
    elif count != colours:
        raise ValueError(
            f"it has {count} bands. Choose one, or three to show as red, green and blue, as in "
            f"`bands={'1,2,3' if count > 2 else 1}`"
        )
    is_negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    return Raster(values, opacity, is_negative, page.tags.valueof(274, 1), page.iccprofile)  # type: ignore[arg-type]


def _opaque(values: np.ndarray) -> float:
    return 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype).max)


def _is_alpha(band: np.ndarray) -> bool:
    opaque = np.mean(band == _opaque(band))
    return bool(opaque and opaque + np.mean(band == 0) >= _MIN_PLAIN_ALPHA)
