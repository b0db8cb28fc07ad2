"""Antialiased resizing as two products, which every compiler and format has."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_float

# Rounding errors must not decide a value that lies exactly between two whole ones.
_HALF = 0.5 + 2e-4


def resize(images: Tensor, size: tuple[int, int], resampling: str | None = None) -> Tensor:
    """Float32 `(n, height, width, channels)` of any height and width, at `size`.

    With a `resampling`, `bilinear` or `bicubic`, an image of whole pixel values gets those that
    Pillow gives its file, which rounds after each axis; an exact half may round the other way.
    Without, it is bilinear and never rounds.
    TensorFlow's own resizing has no kernel for XLA, a GPU, ONNX or LiteRT.
    """
    _, height, width, channels = ops.shape(images)
    planes = ops.transpose(images, (0, 3, 1, 2))
    misses = ops.abs(images - ops.clip(ops.floor(images), 0.0, 255.0))
    is_whole = 1 - ops.minimum(ops.max(misses, axis=(1, 2, 3), keepdims=True) * 1e9, 1.0)
    for old, other, new in ((width, height, size[1]), (height, size[1], size[0])):
        resized = ops.matmul(ops.reshape(planes, (-1, old)), _weights(old, new, resampling))
        planes = ops.transpose(ops.reshape(resized, (-1, channels, other, new)), (0, 1, 3, 2))
        if resampling:
            planes += is_whole * (ops.clip(ops.floor(planes + _HALF), 0.0, 255.0) - planes)
    return ops.transpose(planes, (0, 2, 3, 1))


def _weights(old: Tensor, new: int, resampling: str | None) -> Tensor:
    # Twice the distance between the centres, times `new`, is a whole number, and so exact.
    olds, news = as_float(ops.arange(old))[:, None], as_float(ops.arange(new))
    doubled = (2 * olds + 1) * new - (2 * news + 1) * as_float(old)
    distances = ops.abs(doubled) / (2 * ops.maximum(as_float(old), float(new)))
    weights = cubic(distances, -0.5) if resampling == "bicubic" else ops.maximum(1 - distances, 0)
    return weights / ops.sum(weights, axis=0)


def cubic(distances: Tensor, slope: float) -> Tensor:
    """The convolution kernel of Keys (1981), whose `slope` at distance 1 varies by library."""
    near, far = ops.minimum(distances, 1.0), ops.clip(distances, 1.0, 2.0)
    # Each piece is 0 where the other one holds.
    inner = ((slope + 2) * near - (slope + 3)) * near * near + 1
    return inner + slope * (far - 1) * (far - 2) * (far - 2)
