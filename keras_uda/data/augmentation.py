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
