"""Random changes to training rows: the papers' crop and flip, stronger ones, or a user's layer."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.common.files import file_hash
from keras_uda.data.domain import Rows, digests_of
from keras_uda.errors import InputError

# Of `strong`. As in MIC (Hoyer and others, 2023), the mask has four cells a side.
_CELLS, _HIDDEN_SHARE, _GREY_SHARE, _NEGATIVE_SHARE = 4, 0.3, 0.2, 0.3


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
        if self.kind not in ("none", "custom") and len(shape) != 3:
            raise InputError(f"augmentation={self.kind} needs images, but rows have shape {shape}.")

    def __call__(self, rows: np.ndarray, random: np.random.Generator, first_row: int) -> np.ndarray:
        if view := {"strong": distorted, "rotate": rotated}.get(self.kind):
            seeds = random.integers(2**62, size=first_row + len(rows))[first_row:]
            return np.stack(list(map(view, rows, map(np.random.default_rng, seeds))))
        if self.kind != "custom":
            return augment(rows, self.kind, random, first_row)
        import keras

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
    count, height, width, _ = images.shape
    drawn = random.uniform(-1, 1, (first_row + count, 6))[first_row:].T
    both, *chances = drawn[1:] * (drawn[0] > 0)
    down, across = (
        _interpolation(size, np.exp(zoom * (both + stretch / 2)), zoom * shift / 4)
        for size, stretch, shift in zip((height, width), chances[:2], chances[2:], strict=True)
    )
    return _in_type_of(images, _resampled(images, down, across))


def rotated(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another crop, side and quarter turn, with a slightly different brightness and contrast."""
    view = _cropped(image, random.uniform(0.65, 1), 1, random)
    is_square = image.shape[0] == image.shape[1]
    view = np.rot90(view, random.choice((0, 1, 2, 3) if is_square else (0, 2)))
    mean, (contrast, brightness) = view.mean(), np.exp(random.uniform(-0.2, 0.2, 2))
    return _in_type_of(image, (view - mean) * contrast + mean * brightness)


def _cropped(
    image: np.ndarray, scale: float, blur: float, random: np.random.Generator
) -> np.ndarray:
    """A random part with about `scale` of each side, at the image's size, and at times mirrored."""
    scales = scale * np.exp(random.uniform(-0.15, 0.15, (2, 1)))
    shifts = random.uniform(-0.5, 0.5, (2, 1)) * np.abs(1 - scales)
    down, across = map(_interpolation, image.shape[:2], scales, shifts, (blur, blur))
    return np.asarray(_resampled(image[None], down, across[:, :: random.choice((1, -1))])[0])


def distorted(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another crop, side, sharpness, contrast and colour; at times negative, or masked."""
    scale, blur = random.uniform(0.6, 1.1), 1 + max(random.uniform(-1, 1), 0) * len(image) / 96
    view = _cropped(image, scale, blur, random)
    if random.random() < _GREY_SHARE:
        view[...] = view.mean(axis=2, keepdims=True)
    mean = view.mean()
    contrast = np.exp(random.uniform(-0.7, 0.9)) * (-1 if random.random() < _NEGATIVE_SHARE else 1)
    view = (view - mean) * contrast + mean * random.uniform(0.6, 1.4)
    view *= random.uniform(0.93, 1.07, image.shape[2])
    is_hidden = random.random((_CELLS, _CELLS)) < _HIDDEN_SHARE * random.integers(2)
    cells = (np.arange(size) * _CELLS // size for size in image.shape[:2])
    view[is_hidden[np.ix_(*cells)]] = view.mean()
    return _in_type_of(image, view)


@dataclasses.dataclass(frozen=True, eq=False)
class DistortedRows(Rows):
    """A `distorted` view of each image. It depends on the image's digest and the seed alone, so the
    feature store can find its features without drawing it.
    """

    images: Rows
    image_digests: np.ndarray
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: np.ndarray) -> np.ndarray:
        seeds = ([self.seed, *digest] for digest in self.image_digests[indices].tolist())
        randoms = map(np.random.default_rng, seeds)
        return np.stack(list(map(distorted, self.images.take(indices), randoms)))

    def digests(self) -> np.ndarray:
        recipe = f"{self.seed} {np.__version__} {file_hash(Path(__file__))}"
        return digests_of(recipe, (digest.tobytes() for digest in self.image_digests))

    def subset(self, indices: np.ndarray) -> "DistortedRows":
        return DistortedRows(self.images.subset(indices), self.image_digests[indices], self.seed)


def _resampled(images: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    views = down @ images.reshape(*images.shape[:2], -1).astype(np.float32)
    return np.asarray(across[:, None] @ views.reshape(images.shape))


def _in_type_of(images: np.ndarray, views: np.ndarray) -> np.ndarray:
    if np.issubdtype(images.dtype, np.integer):
        views = views.round().clip(np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)
    return np.asarray(views, images.dtype)


def _interpolation(
    size: int, scales: np.ndarray, shifts: np.ndarray, blur: float = 1
) -> np.ndarray:
    """For each image, the matrix that resamples one axis. Edge pixels fill the gap."""
    pixels, middle = np.arange(size), (size - 1) / 2
    places = (pixels - middle) * scales[:, None] + middle + shifts[:, None] * size
    distances = np.abs(places.clip(0, size - 1)[..., None] - pixels)
    weights = np.maximum(blur - distances, 0, dtype=np.float32)
    return weights if blur == 1 else weights / weights.sum(axis=2, keepdims=True)
