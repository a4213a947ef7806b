"""Does in TensorFlow's ops what `image_sources` does, for a SavedModel to carry with it."""

import tensorflow as tf

from official_revnet.images import pixel_scale, size_limit

# Where a PNG's header has its bits per band, and the number that says which bands there are.
_PNG_DEPTH, _PNG_BANDS = 24, 25
_PNG_OF_RGBA = b"\x06"
# What precedes the value of a JPEG's orientation, in either byte order of EXIF.
_ORIENTATION_TAGS = (b"\1\x12\0\3\0\0\0\1\0", b"\x12\1\3\0\1\0\0\0")
_MOST_BYTES_OF_EXIF = 2**16


def decode(encoded: tf.Tensor, pixels: pixel_scale.Pixels | None, turns: bool) -> tf.Tensor:
    """Returns a JPEG, PNG, BMP, GIF or WebP file as 8-bit RGB. `turns` follows a JPEG's EXIF."""

    def from_jpeg() -> tf.Tensor:
        rgb = tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE")  # As Pillow does.
        return _upright(rgb, encoded) if turns else rgb

    rule = pixels or pixel_scale.Pixels()
    rgb = tf.cond(tf.io.is_jpeg(encoded), from_jpeg, lambda: _from_other_format(encoded, rule))
    return tf.ensure_shape(rgb, [None, None, 3])


def within(images: tf.Tensor, limit: size_limit.SizeLimit | None) -> tf.Tensor:
    """Scales one 8-bit image or a batch down smoothly, if it is well above the limit."""
    if limit is None:
        return images
    size = tf.cast(tf.shape(images)[-3:-1], tf.float64)
    scale = (tf.reduce_max if limit.covers else tf.reduce_min)([limit.height, limit.width] / size)

    def shrink() -> tf.Tensor:
        smaller = tf.maximum(tf.cast(tf.round(size * scale), tf.int32), 1)
        return _rounded(tf.image.resize(images, smaller, "bicubic", antialias=True))

    return tf.cond(scale < size_limit.LEAST_SAVING, shrink, lambda: images)


def _from_other_format(encoded: tf.Tensor, rule: pixel_scale.Pixels) -> tf.Tensor:
    def is_png_with(place: int, value: bytes) -> tf.Tensor:
        return (tf.strings.substr(encoded, 1, 3) == b"PNG") & (_byte(encoded, place) == value)

    def from_16_bits() -> tf.Tensor:
        values = tf.cast(tf.io.decode_png(encoded, dtype=tf.uint16), tf.float32)
        bands, white = tf.shape(values)[2], 2 ** (rule.bits or 16) - 1
        is_alpha = (tf.range(bands) == bands - 1) & (bands % 2 == 0)
        return _rounded(values * tf.where(is_alpha, 255 / (2**16 - 1), 255 / white))

    values = tf.cond(
        is_png_with(_PNG_DEPTH, b"\x10"),
        from_16_bits,
        lambda: tf.io.decode_image(encoded, expand_animations=False),
    )
    bands = tf.shape(values)[2]
    rgb = tf.gather(values, tf.where(bands < 3, 0, tf.range(3)), axis=2)
    is_ignored = is_png_with(_PNG_BANDS, _PNG_OF_RGBA) & (rule.fourth_band == pixel_scale.IGNORED)

    def on_white() -> tf.Tensor:
        opacity = tf.cast(values[..., -1:], tf.float32) / 255
        return _rounded(tf.cast(rgb, tf.float32) * opacity + 255 * (1 - opacity))

    return tf.cond((bands % 2 == 0) & ~is_ignored, on_white, lambda: rgb)


def _upright(rgb: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
    head = tf.strings.substr(encoded, 0, _MOST_BYTES_OF_EXIF)
    after = (tf.strings.split(head, tag, maxsplit=1)[1:] for tag in _ORIENTATION_TAGS)
    value = tf.io.decode_raw(_byte(tf.concat([*after, [b"\1"]], 0)[0], 0), tf.uint8, fixed_length=1)

    def is_among(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(value == orientations)

    rgb = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(rgb, [1, 0, 2]), lambda: rgb)
    return tf.reverse(rgb, tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0])


def _byte(text: tf.Tensor, place: int) -> tf.Tensor:
    return tf.strings.substr(text, tf.minimum(place, tf.strings.length(text)), 1)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(tf.round(values), tf.uint8)
