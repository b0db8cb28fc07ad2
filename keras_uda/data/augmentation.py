"""The papers' random crop and flip, on a batch of `(n, height, width, channels)`."""

import numpy as np


def augment(images: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    """Shift each image by up to a sixteenth of its size; for `crop_flip`, mirror half of them.

    A preset then crops a sixteenth off each side, which makes the shift exactly the papers' random
    crop. Training and serving so share one path through the model. Edge pixels fill the gap.
    """
    if kind == "none":
        return images
    _, height, width, _ = images.shape
    views = np.empty_like(images)
    for image, view in zip(images, views, strict=True):
        rows, columns = _shifted(height, random), _shifted(width, random)
        if kind == "crop_flip" and random.random() < 0.5:
            columns = columns[::-1]
        view[...] = image.take(rows, axis=0).take(columns, axis=1)
    return views


def _shifted(size: int, random: np.random.Generator) -> np.ndarray:
    margin = size // 16
    return np.clip(np.arange(size) + random.integers(-margin, margin + 1), 0, size - 1)
