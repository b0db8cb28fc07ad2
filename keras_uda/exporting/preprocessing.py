"""What `data.decoding` does with Pillow, in TensorFlow's operations, to go inside an export."""

import tensorflow as tf

from keras_uda.ops.tensors import Tensor

_EXIF_BYTES = 2**16
# EXIF's orientation entry up to its value, in either byte order.
_ORIENTATION_ENTRIES = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00"


def decode(file: Tensor) -> Tensor:
    """An encoded file as float32 RGB pixels, upright and over white."""

    def jpeg() -> Tensor:
        pixels = tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.cast(pixels, tf.float32)

    def other() -> Tensor:
        pixels = tf.cast(tf.io.decode_image(file, expand_animations=False), tf.float32)
        channels = tf.shape(pixels)[2]  # Grey, grey and alpha, RGB, or RGB and alpha.
        rgb = tf.gather(pixels, tf.where(channels < 3, 0, [0, 1, 2]), axis=2)
        opacity = tf.where(channels % 2 == 0, pixels[..., -1:] / 255, 1.0)
        return 255 - (255 - rgb) * opacity

    pixels = tf.cond(tf.io.is_jpeg(file), jpeg, other)
    return tf.ensure_shape(_upright(pixels, _orientation(file)), (None, None, 3))


def portable_resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased bilinear resizing as two products, since ONNX and LiteRT lack TensorFlow's."""
    shape, channels = tf.shape(images), images.shape[3]
    planes = tf.transpose(images, (0, 3, 1, 2))
    for old, new in ((shape[2], size[1]), (shape[1], size[0])):
        resized = tf.reshape(planes, (-1, old)) @ _triangle_weights(old, new)
        planes = tf.transpose(tf.reshape(resized, (shape[0], channels, -1, new)), (0, 1, 3, 2))
    return tf.reshape(tf.transpose(planes, (0, 2, 3, 1)), (-1, *size, channels))


def _triangle_weights(old: Tensor, new: int) -> Tensor:
    scale = tf.cast(old, tf.float32) / new
    old_centres = tf.cast(tf.range(old), tf.float32)[:, None] + 0.5
    new_centres = (tf.range(new, dtype=tf.float32) + 0.5) * scale
    weights = tf.maximum(1 - tf.abs(old_centres - new_centres) / tf.maximum(scale, 1), 0)
    return weights / tf.reduce_sum(weights, axis=0)


def _orientation(file: Tensor) -> Tensor:
    """The first orientation tag's value, from 1 to 8; 1 without one."""
    head = tf.strings.substr(file, 0, _EXIF_BYTES)
    places = [
        tf.strings.length(tf.strings.split(head, entry, maxsplit=1)[0]) + len(entry)
        for entry in _ORIENTATION_ENTRIES
    ]
    codes = tf.concat([tf.io.decode_raw(head, tf.uint8), tf.ones(16, tf.uint8)], axis=0)
    return tf.cast(codes[tf.minimum(*places)], tf.int32)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    mirrored = tf.cond(among(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(among(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)
