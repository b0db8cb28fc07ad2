"""What `data.decoding` does, in TensorFlow's operations, to go inside an export.

A file that would come out otherwise is refused.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_uda.data.reading import Reading
from keras_uda.ops.tensors import Tensor

# A JPEG's tags come first, and a second picture with tags of its own may follow.
_JPEG_TAG_BYTES = 2**17
# What stands before the orientation's value: EXIF's entry as a short or a long in either byte
# order, and XMP's attribute or element.
_EXIF_ENTRIES = (
    *(b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00"),
    *(b"\x01\x12\x00\x04\x00\x00\x00\x01\x00\x00\x00", b"\x12\x01\x04\x00\x01\x00\x00\x00"),
)
_XMP_ENTRIES = b'tiff:Orientation="', b"tiff:Orientation>"
# The X of each primary in a profile of sRGB.
_SRGB_PRIMARIES = {b"rXYZ": 0.4361, b"gXYZ": 0.3851, b"bXYZ": 0.1431}
_GREY_PALETTE = b"".join(bytes([level, level, level, 0]) for level in range(256))
_LUMA = 0.299, 0.587, 0.114


def decode(file: Tensor, reading: Reading, channels: int = 3) -> Tensor:
    """An encoded file as whole float32 pixels, upright and over white."""
    is_jpeg, is_png = tf.io.is_jpeg(file), _has(file, b"\x89PNG", 0)
    is_webp, is_bmp = _has(file, b"WEBP", 8), _has(file, b"BM", 0)
    tags = tf.where(is_jpeg, tf.strings.substr(file, 0, _JPEG_TAG_BYTES), file)
    tags = tf.where(is_jpeg | is_png | is_webp, tags, b"")
    is_deep = is_png & _has(file, b"\x10", 24)
    is_readable = (
        is_jpeg
        | (is_png & _is_plain_png(file) & (~is_deep | bool(reading.white_level)))
        | (is_webp & ~(_has(file, b"VP8X", 12) & (_number(file, 20) // 2 % 2 == 1)))  # Animated.
        | (is_bmp & _is_plain_bmp(file))
        | (_has(file, b"GIF8", 0) & _is_plain_gif(file))
    )
    with tf.control_dependencies([tf.Assert(is_readable & _is_in_srgb(tags), ["Unreadable"])]):
        file = tf.identity(file)

    def jpeg() -> Tensor:
        pixels = tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.cast(pixels, tf.float32)

    def deep() -> Tensor:
        values = tf.io.decode_png(file, dtype=tf.uint16)
        return _over_white(values, reading.black_level or 0, reading.white_level or 1, 65535)

    def other() -> Tensor:
        values = tf.io.decode_image(file, expand_animations=False)
        # A bitmap's fourth byte is padding.
        return _over_white(tf.cond(is_bmp, lambda: values[..., :3], lambda: values), 0, 255, 255)

    pixels = tf.cond(is_jpeg, jpeg, lambda: tf.cond(is_deep, deep, other))
    pixels = tf.ensure_shape(_upright(pixels, _orientation(tags)), (None, None, 3))
    return pixels if channels == 3 else tf.floor(tf.tensordot(pixels, _LUMA, 1) + 0.5)[..., None]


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


def _over_white(values: Tensor, black: float, white: float, opaque: float) -> Tensor:
    values = tf.cast(values, tf.float32)
    channels = tf.shape(values)[2]  # Grey, grey and alpha, RGB, or RGB and alpha.
    rgb = tf.gather(values, tf.where(channels < 3, 0, [0, 1, 2]), axis=2)
    rgb = tf.round(tf.clip_by_value((rgb - black) / (white - black), 0, 1) * 255)
    opacity = tf.where(channels % 2 == 0, tf.round(values[..., -1:] * (255 / opaque)) / 255, 1.0)
    opacity = tf.where(tf.reduce_max(opacity) > 0, opacity, 1.0)  # As `decoding` reads it.
    return tf.round(255 - (255 - rgb) * opacity)


def _split(content: Tensor, text: bytes, most: int = -1) -> Tensor:
    """`tf.strings.split` builds a ragged tensor, which takes dozens of operations."""
    return tf.raw_ops.StringSplitV2(input=tf.stack([content]), sep=text, maxsplit=most).values


def _after(content: Tensor, text: bytes) -> Tensor:
    """What follows the first `text`; nothing if there is none."""
    return tf.concat([_split(content, text, 1), [b"", b""]], 0)[1]


def _bytes(content: Tensor, place: Tensor, count: int) -> Tensor:
    """Zeros stand for those beyond the end."""
    place = tf.clip_by_value(place, 0, tf.strings.length(content))
    return tf.strings.substr(tf.strings.substr(content, place, count) + bytes(count), 0, count)


def _number(
    content: Tensor, place: Tensor, kind: tf.DType = tf.uint8, is_big: bool = False
) -> Tensor:
    return tf.cast(
        tf.io.decode_raw(_bytes(content, place, kind.size), kind, not is_big)[0], tf.int32
    )


def _has(content: Tensor, text: bytes, place: Tensor = None) -> Tensor:
    """At a place, or else anywhere."""
    if place is None:
        return tf.strings.length(_after(content, text)) > 0
    return _bytes(content, place, len(text)) == text


def _is_plain_png(file: Tensor) -> Tensor:
    """It has one frame, no transparent shade outside a palette, and no packed profile or tags."""
    head, has_palette = _split(file, b"IDAT", 1), _has(file, b"\x03", 25)
    head = tf.concat([head, [b""]], 0)[0] + b"."
    has_profile = _has(head, b"iCCP") & ~_has(head, b"iCCPsRGB")
    is_odd = _has(head, b"acTL") | (_has(head, b"tRNS") & ~has_palette) | has_profile
    return ~is_odd & ~_has(file, b"Raw profile type exif")


def _is_plain_bmp(file: Tensor) -> Tensor:
    """TensorFlow reads neither a palette nor bit masks."""
    header, bits = _number(file, 14, tf.int32), _number(file, 28)
    is_grey = (bits == 8) & _has(file, _GREY_PALETTE, 14 + tf.clip_by_value(header, 0, 124))
    is_packed = _number(file, 30) != 0
    return (header >= 40) & ~is_packed & ((bits == 24) | (bits == 32) | is_grey)


def _is_plain_gif(file: Tensor) -> Tensor:
    """It has one frame, without transparency."""
    controls = _split(file, b"\x21\xf9\x04")
    return (tf.size(controls) < 3) & (_number(_after(file, b"\x21\xf9\x04"), 0) % 2 == 0)


def _is_in_srgb(tags: Tensor) -> Tensor:
    """Whether it has no colour profile, or one with sRGB's name and primaries."""
    # A profile's signature ends at byte 40, and its table gives places from its start.
    is_tagged = _has(tags, b"ICC_PROFILE\0") | (_has(tags, b"WEBP", 8) & _has(tags, b"ICCP", 30))
    profile = bytes(40) + _bytes(_after(tags, b"acsp"), 0, 4096)
    is_srgb = _has(profile, b"sRGB") | _has(profile, "sRGB".encode("utf-16-be"))
    for name, wanted in _SRGB_PRIMARIES.items():
        place = _number(_after(profile, name), 0, tf.int32, True)
        primary = tf.cast(_number(profile, place + 8, tf.int32, True), tf.float32) / 2**16
        is_srgb &= tf.abs(primary - wanted) < 2e-3
    return ~is_tagged | (is_srgb & ~_has(profile, b"inear"))


def _orientation(tags: Tensor) -> Tensor:
    """From 1 to 8, or another number without a tag. EXIF's goes before XMP's."""
    found = [_number(_after(tags, entry), 0) for entry in _EXIF_ENTRIES]
    found += [tf.maximum(_number(_after(tags, entry), 0) - ord("0"), 0) for entry in _XMP_ENTRIES]
    return tf.gather(found, tf.argmax(tf.cast(tf.stack(found) > 0, tf.int32)))


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    mirrored = tf.cond(among(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(among(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)
