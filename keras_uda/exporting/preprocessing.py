"""What `data.decoding` does with Pillow, in TensorFlow's operations, to go inside an export."""

from collections.abc import Callable

import tensorflow as tf

from keras_uda.ops.tensors import Tensor

_EXIF_BYTES = 2**16
# EXIF's orientation entry up to its value, in either byte order.
_ORIENTATION_ENTRIES = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00"


def decode(file: Tensor, white_level: float | None = None) -> Tensor:
    """An encoded file as float32 RGB pixels, upright and over white.

    `white_level` is that of a 16-bit PNG, the one deep format that TensorFlow reads.
    """

    def jpeg() -> Tensor:
        pixels = tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.cast(pixels, tf.float32)

    def over_white(pixels: Tensor, white: float, opaque: float) -> Tensor:
        pixels = tf.cast(pixels, tf.float32)
        channels = tf.shape(pixels)[2]  # Grey, grey and alpha, RGB, or RGB and alpha.
        rgb = tf.gather(pixels, tf.where(channels < 3, 0, [0, 1, 2]), axis=2)
        opacity = tf.where(channels % 2 == 0, pixels[..., -1:] / opaque, 1.0)
        return 255 - (255 - tf.minimum(rgb * (255 / white), 255)) * opacity

    def other() -> Tensor:
        # A PNG's header ends with its size, and then gives its depth.
        header = tf.strings.substr(file + bytes(25), [0, 24], [4, 1])
        return tf.cond(
            tf.reduce_all(header == [b"\x89PNG", b"\x10"]),
            lambda: over_white(
                tf.io.decode_png(file, dtype=tf.uint16), white_level or 65535, 65535
            ),
            lambda: over_white(tf.io.decode_image(file, expand_animations=False), 255, 255),
        )

    pixels = tf.cond(tf.io.is_jpeg(file), jpeg, other)
    return tf.ensure_shape(_upright(pixels, _orientation(file)), (None, None, 3))


def map_readable(function: Callable[[Tensor], Tensor], files: Tensor) -> tuple[Tensor, Tensor]:
    """`function` of each file, with zeros where it fails, and for which files it did not.

    A dataset is the one place where a graph can catch an error. A blank file keeps it from being
    empty.
    """
    blank = tf.io.encode_png(tf.zeros((32, 32, 3), tf.uint8))
    count = tf.size(files, tf.int64)
    numbered = tf.data.Dataset.from_tensor_slices(tf.concat([files, [blank]], 0)).enumerate()
    good = numbered.map(lambda place, file: (place, function(file))).ignore_errors()
    places, results = good.batch(count + 1).get_single_element()
    results = tf.math.unsorted_segment_sum(results, places, count + 1)
    found = tf.math.unsorted_segment_sum(tf.ones_like(places), places, count + 1)
    return results[:-1], found[:-1] > 0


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
