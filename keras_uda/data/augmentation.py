"""The papers' random crop and flip, on a batch of `(n, height, width, channels)`."""

import numpy as np


def augment(
    images: np.ndarray, kind: str, random: np.random.Generator, first_row: int = 0
) -> np.ndarray:
    """Shift each image by up to a sixteenth of its size; for `crop_flip`, mirror half of them.

    A preset then crops a sixteenth off each side, which makes the shift exactly the papers' random
    crop. Training and serving so share one path through the model. Edge pixels fill the gap.
    `first_row` is the place of these images in their batch.
    """
    if kind == "none":
        return images
    count, height, width, _ = images.shape
    views = np.empty_like(images)
    chances = random.random((first_row + count, 3))[first_row:]
    for image, view, (down, right, flip) in zip(images, views, chances, strict=True):
        rows, columns = _shifted(height, down), _shifted(width, right)
        if kind == "crop_flip" and flip < 0.5:
            columns = columns[::-1]
        view[...] = image.take(rows, axis=0).take(columns, axis=1)
    return views


def _shifted(size: int, chance: float) -> np.ndarray:
    margin = size // 16
    return np.clip(np.arange(size) + int(chance * (2 * margin + 1)) - margin, 0, size - 1)
