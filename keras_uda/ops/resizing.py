"""Antialiased resizing as matrix products, which every compiler and format has."""

from typing import Any

import numpy as np
from keras import ops

from keras_uda.ops.tensors import Tensor

# Pillow's weights are whole multiples of 2^-22. As two digits to this base, their products with
# 8-bit pixels are exact in float32.
_BASE = 2**11


def resize(images: Tensor, size: tuple[int, int], resampling: str | None = None) -> Tensor:
    """Float32 `(n, height, width, channels)` of any height and width, at `size`.

    With a `resampling`, `bilinear` or `bicubic`, an image of whole pixel values gets exactly those
    that Pillow gives its file. Under a simple ratio of sizes, hundreds of them lie half way between
    two values, so that takes Pillow's fixed-point arithmetic. Without, it is bilinear and never
    rounds.

    TensorFlow's own resizing has no kernel for XLA, a GPU, ONNX or LiteRT.
    """
    _, height, width, channels = ops.shape(images)
    planes = ops.transpose(images, (0, 3, 1, 2))
    misses = ops.abs(images - ops.clip(ops.floor(images), 0.0, 255.0))
    is_whole = 1 - ops.minimum(ops.max(misses, axis=(1, 2, 3), keepdims=True) * 1e9, 1.0)
    for old, other, new in ((width, height, size[1]), (height, size[1], size[0])):
        lines, shape = ops.reshape(planes, (-1, old)), (-1, channels, other, new)
        high, low = (
            ops.reshape(ops.matmul(lines, digit), shape) for digit in _weights(old, new, resampling)
        )
        planes = (high + low / _BASE) / _BASE
        if resampling:
            rounded = ops.floor((high + ops.floor(low / _BASE)) / _BASE + 0.5)
            planes = is_whole * ops.clip(rounded, 0.0, 255.0) + (1 - is_whole) * planes
        planes = ops.transpose(planes, (0, 1, 3, 2))
    return ops.transpose(planes, (0, 2, 3, 1))


def _weights(old: Tensor, new: int, resampling: str | None) -> list[Tensor]:
    """Both digits of the `(old, new)` weights, by long division. LiteRT has no float64."""
    xp: Any = np
    if not isinstance(old, int):  # Only TensorFlow traces with a size that is not known yet.
        import tensorflow as tf

        xp = tf.experimental.numpy
    olds = xp.asarray(np.arange(old) if xp is np else ops.arange(old), "int64")[:, None]
    news = np.arange(new, dtype="int64")
    old = xp.asarray(old, "int64")
    # The distances between the pixels' centres are whole numbers, if `unit` stands for 1.
    unit, offsets = 2 * xp.maximum(old, news[:1] + new), (2 * olds + 1) * new - (2 * news + 1) * old
    distances = xp.maximum(offsets, 0 - offsets)
    near, far = xp.minimum(distances, unit), xp.minimum(xp.maximum(distances, unit), 2 * unit)
    rest = unit - near
    if resampling == "bicubic":  # The kernel of Keys (1981) with slope -0.5, times 2 unit^3.
        rest = rest * (2 * unit * (unit + near) - 3 * near * near)
        rest = rest - (far - unit) * (far - 2 * unit) * (far - 2 * unit)
    total, digits = xp.sum(rest, axis=0), []
    for _ in range(2):
        rest = rest * _BASE
        digits.append(xp.floor(xp.asarray(rest, "float32") / xp.asarray(total, "float32") + 0.5))
        rest = rest - xp.asarray(digits[-1], "int64") * total
    return digits
