"""Random changes to training rows: the papers' crop and flip, or a layer of the user's."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_uda.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Augmentation:
    """`kind` is the `augmentation` setting. For `custom`, `layer` is the user's."""

    kind: str
    layer: Any = None

    def check(self, shape: tuple[int, ...]) -> None:
        if self.kind == "custom" and not callable(self.layer):
            raise InputError(
                "augmentation=custom stands for a Keras layer, which is given in Python and is "
                "not saved with a model. Make the method with augmentation=your_layer."
            )
        if self.kind.startswith("crop") and len(shape) != 3:
            raise InputError(f"augmentation={self.kind} needs images, but rows have shape {shape}.")

    def __call__(self, rows: np.ndarray, random: np.random.Generator, first_row: int) -> np.ndarray:
        if self.kind != "custom":
            return augment(rows, self.kind, random, first_row)
        # Seeding the layer anew makes its views, too, a function of the seed and the step.
        for variable in getattr(self.layer, "variables", ()):
            if "seed_generator" in variable.path:
                variable.assign(np.array([random.integers(2**30), first_row], variable.dtype))
        views = self.layer(rows.astype(np.float32), training=True)
        return np.asarray(keras.ops.convert_to_numpy(views), np.float32)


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


def zoomed(
    images: np.ndarray, zoom: float, random: np.random.Generator, first_row: int = 0
) -> np.ndarray:
    """Scale images by up to `exp(zoom)`, stretch them by half of that, and move them a little.

    Half stay as they are, or a target of the source's own size would no longer find its like.
    """
    if not zoom:
        return images
    count, height, width, channels = images.shape
    drawn = random.uniform(-1, 1, (first_row + count, 6))[first_row:].T
    both, *chances = drawn[1:] * (drawn[0] > 0)
    down, across = (
        _interpolation(size, np.exp(zoom * (both + stretch / 2)), zoom * shift / 4)
        for size, stretch, shift in zip((height, width), chances[:2], chances[2:], strict=True)
    )
    views = down @ images.reshape(count, height, -1).astype(np.float32)
    views = across[:, None] @ views.reshape(count, height, width, channels)
    is_whole = not np.issubdtype(images.dtype, np.floating)
    return np.asarray(views.round() if is_whole else views, images.dtype)


def _interpolation(size: int, scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """For each image, the matrix that resamples one axis. Edge pixels fill the gap."""
    pixels, middle = np.arange(size), (size - 1) / 2
    places = (pixels - middle) * scales[:, None] + middle + shifts[:, None] * size
    distances = np.abs(places.clip(0, size - 1)[..., None] - pixels)
    return np.maximum(1 - distances, 0, dtype=np.float32)
