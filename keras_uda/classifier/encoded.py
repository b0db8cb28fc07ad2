"""What a backbone makes of some images, and how the feature store holds it."""

from typing import NamedTuple

import numpy as np

from keras_uda.adapters.patches import PatchGrid


class Encoded(NamedTuple):
    """
    Attributes:
        features: `(n, width)` in float32.
        patches: `(n, patches, width)` in int8, of a backbone that gives them.
    """

    features: np.ndarray
    patches: np.ndarray | None = None


def packed(outputs: np.ndarray, grid: PatchGrid | None) -> np.ndarray:
    """Rows that end in patches, with four of their small whole numbers in the room of one float."""
    if grid is None:
        return outputs
    features, patches = np.split(outputs, [-grid.count * grid.width], axis=1)
    return np.hstack([features, np.ascontiguousarray(patches, np.int8).view(np.float32)])


def unpacked(rows: np.ndarray, grid: PatchGrid | None) -> Encoded:
    if grid is None:
        return Encoded(rows)
    features, patches = np.split(rows, [-grid.count * grid.width // 4], axis=1)
    return Encoded(features, patches.view(np.int8).reshape(len(rows), grid.count, grid.width))
