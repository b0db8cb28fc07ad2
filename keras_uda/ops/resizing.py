"""Antialiased bilinear resizing as two products, which every compiler and format has."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_float


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Float32 `(n, height, width, channels)` of any height and width, at `size`.

    TensorFlow's own has no kernel for XLA, a GPU, ONNX or LiteRT.
    """
    _, height, width, channels = ops.shape(images)
    planes = ops.transpose(images, (0, 3, 1, 2))
    for old, other, new in ((width, height, size[1]), (height, size[1], size[0])):
        resized = ops.matmul(ops.reshape(planes, (-1, old)), _triangle_weights(old, new))
        planes = ops.transpose(ops.reshape(resized, (-1, other, new)), (0, 2, 1))
    return ops.transpose(ops.reshape(planes, (-1, channels, *size)), (0, 2, 3, 1))


def _triangle_weights(old: Tensor, new: int) -> Tensor:
    scale = as_float(old) / new
    old_centres = as_float(ops.arange(old))[:, None] + 0.5
    new_centres = (as_float(ops.arange(new)) + 0.5) * scale
    weights = ops.maximum(1 - ops.abs(old_centres - new_centres) / ops.maximum(scale, 1), 0)
    return weights / ops.sum(weights, axis=0)
