"""Images as a page shows them."""

import io

import numpy as np
from PIL import Image

from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows


def jpeg_of(rows: Rows, row: int, side: int) -> bytes | None:
    """The whole picture, at most `side` pixels wide and high. `None` if the rows are no images."""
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
    encoded = io.BytesIO()
    # A person who zooms in looks for what a coarser JPEG would blur.
    image.save(encoded, "jpeg", quality=85 if max(image.size) >= side else 95, subsampling=0)
    return encoded.getvalue()
