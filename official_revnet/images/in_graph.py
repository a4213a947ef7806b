"""Does in TensorFlow's ops what `image_sources` does, for a SavedModel to carry with it."""

import numpy as np
import tensorflow as tf

from official_revnet.images import pixel_scale, size_limit
from official_revnet.images.pixel_scale import Pixels

# Where a PNG's header has its bits per band, and the number that says which bands there are.
_PNG_DEPTH, _PNG_BANDS = 24, 25
_PNG_OF_RGBA = b"\x06"
# What precedes the value of a JPEG's orientation, in either byte order of EXIF.
_ORIENTATION_TAGS = (b"\1\x12\0\3\0\0\0\1\0", b"\x12\1\3\0\1\0\0\0")
_MOST_BYTES_OF_EXIF = 2**16


def decode(encoded: tf.Tensor, pixels: Pixels | None, is_original: bool) -> tf.Tensor:
    """Returns a JPEG, PNG, BMP, GIF or WebP file as 8-bit RGB, at its full size.

    Unless it `is_original`, it may come from a record. It is then not turned, and if it has 8 bits,
    it has been converted already.
    """
    rule = pixels or Pixels()
    for_8_bits = rule if is_original else Pixels(fourth_band=rule.fourth_band)

    def from_jpeg() -> tf.Tensor:
        rgb = tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE")  # As Pillow does.
        rgb = _colours(rgb, for_8_bits) if for_8_bits.changes_8_bits else rgb
        return _upright(rgb, encoded) if is_original else rgb

    def from_other_format() -> tf.Tensor:
        return tf.cond(
            _is_png_with(encoded, _PNG_DEPTH, b"\x10"),
            lambda: _to_rgb(tf.io.decode_png(encoded, dtype=tf.uint16), encoded, rule),
            lambda: _to_rgb(
                tf.io.decode_image(encoded, expand_animations=False), encoded, for_8_bits
            ),
        )

    rgb = tf.cond(tf.io.is_jpeg(encoded), from_jpeg, from_other_format)
    return tf.ensure_shape(rgb, [None, None, 3])


def downsampled(images: tf.Tensor, factor: int) -> tf.Tensor:
    """Gives one 8-bit image or a batch the mean of each square of `factor` a side."""
    if factor == 1:
        return images
    batch = tf.cast(images if images.shape.rank == 4 else images[None], tf.float32)
    means = tf.saturate_cast(tf.nn.avg_pool2d(batch, factor, factor, "VALID") + 0.5, tf.uint8)
    return means if images.shape.rank == 4 else means[0]


def in_record(record: tf.Tensor) -> tf.Tensor:
    """Returns the encoded image of a serialized record."""
    feature = {"image/encoded": tf.io.FixedLenFeature((), tf.string)}
    return tf.io.parse_single_example(record, feature)["image/encoded"]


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


def _to_rgb(values: tf.Tensor, encoded: tf.Tensor, rule: Pixels) -> tf.Tensor:
    rgb = _colours(values, rule)
    is_measured = rule.fourth_band == pixel_scale.IGNORED or 4 in (rule.bands or ())
    is_ignored = _is_png_with(encoded, _PNG_BANDS, _PNG_OF_RGBA) & is_measured

    def on_white() -> tf.Tensor:
        opacity = tf.cast(values[..., -1:], tf.float32) / values.dtype.max
        return _rounded(tf.cast(rgb, tf.float32) * opacity + 255 * (1 - opacity))

    return tf.cond((tf.shape(values)[2] % 2 == 0) & ~is_ignored, on_white, lambda: rgb)


def _colours(values: tf.Tensor, rule: Pixels) -> tf.Tensor:
    """Returns the three bands that the network sees, in 8 bits."""
    bands = np.resize(rule.bands or (1, 2, 3), 3).astype(np.int32) - 1
    is_grey = (tf.shape(values)[2] < 3) & bool(bands.max() < 3)
    colours = tf.gather(values, tf.where(is_grey, 0, bands), axis=2)
    if not (limits := rule.range_for(np.dtype(values.dtype.name))):
        return colours
    return _rounded((tf.cast(colours, tf.float32) - limits[0]) * (255 / (limits[1] - limits[0])))


def _is_png_with(encoded: tf.Tensor, place: int, value: bytes) -> tf.Tensor:
    return (tf.strings.substr(encoded, 1, 3) == b"PNG") & (_byte(encoded, place) == value)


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
