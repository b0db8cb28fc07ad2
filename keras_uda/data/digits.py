"""The built-in task: handwritten digits, from plain paper to scraps of photographs.

The digits are the UCI optical recognition set (Alpaydin and Kaynak, 1998). scikit-learn ships
them, and the two photographs.
"""

import numpy as np
from PIL import Image

from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.settings.presets import BUILTIN_IMAGE_SIZE as IMAGE_SIZE

_CLASS_NAMES = tuple("0123456789")


def builtin_task() -> tuple[Domain, Domain]:
    """Disjoint halves of the digits; the second is blended half and half with photo patches."""
    from sklearn.datasets import load_digits, load_sample_images

    digits = load_digits()
    random = np.random.default_rng(0)  # The task is the same whatever the run's seed.
    images = np.stack([_enlarged(digit) for digit in digits.images])
    source, target = np.array_split(random.permutation(len(images)), 2)
    photos = load_sample_images().images
    patches = np.stack([_patch(photos[random.integers(len(photos))], random) for _ in target])
    blended = images[target] // 2 + patches // 2
    return (
        Domain(ArrayRows(images[source]), digits.target[source], _CLASS_NAMES),
        Domain(ArrayRows(blended), digits.target[target], _CLASS_NAMES),
    )


def _enlarged(digit: np.ndarray) -> np.ndarray:
    image = Image.fromarray(np.round(digit * 255 / 16).astype(np.uint8))
    image = image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("RGB"))


def _patch(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    top, left = (random.integers(size - IMAGE_SIZE) for size in photo.shape[:2])
    return photo[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
