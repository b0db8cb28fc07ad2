"""Images as a page shows them."""

import contextlib
import io

import numpy as np
from PIL import Image

from keras_uda.data.decoding import SUFFIXES
from keras_uda.data.dicom import is_dicom
from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows

_TINT, _OPACITY = (255, 64, 0), 0.65


def suffix_of(content: bytes) -> str:
    """An extension under which the file counts as an image. Its content decides how it is read."""
    with contextlib.suppress(Exception), Image.open(io.BytesIO(content)) as image:
        return suffix if (suffix := f".{image.format}".lower()) in SUFFIXES else ".tif"
    return ".dcm" if is_dicom(content) else ".tif"


def stretched(evidence: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A coarse map at an image's height and width."""
    image = Image.fromarray(np.float32(evidence))
    return np.array(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def jpeg_of(rows: Rows, row: int, side: int, evidence: np.ndarray | None = None) -> bytes | None:
    """The whole picture, at most `side` pixels wide and high. `None` if the rows are no images.

    A map of `evidence` tints it, most strongly at the map's peak.
    """
    pixels = (
        rows.thumbnail(row, side) if isinstance(rows, ImageRows) else rows.take(np.array([row]))[0]
    )
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3):
        return None
    if pixels.dtype != np.uint8:  # An array's scale is unknown.
        pixels = pixels.astype(np.float32)
        pixels = np.uint8(255 * (pixels - pixels.min()) / max(np.ptp(pixels), 1e-12))
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    image.thumbnail((side, side))
    if evidence is not None:
        opacity = stretched(evidence / max(evidence.max(), 1e-9), image.size[::-1]) * _OPACITY
        image.paste(_TINT, mask=Image.fromarray(np.uint8(255 * opacity)))
    encoded = io.BytesIO()
    # A person who zooms in looks for what a coarser JPEG would blur.
    image.save(encoded, "jpeg", quality=85 if max(image.size) >= side else 95, subsampling=0)
    return encoded.getvalue()
