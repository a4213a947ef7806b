"""Brings 8-bit pixels to a network's input, in TensorFlow's ops and as its validation does."""

from collections.abc import Sequence

import tensorflow as tf
from official.vision.ops import preprocess_ops

from official_revnet.images.fitting import Fitting

# A classifier's images are padded with the grey that is nearest to zero once it is normalized.
_PADDING = 114
_HALF_A_GREY_LEVEL = 0.5 / max(preprocess_ops.STDDEV_RGB)


def with_channels(rgb: tf.Tensor, fitting: Fitting) -> tf.Tensor:
    """Returns the pixels in grey, if the network takes one channel."""
    return tf.image.rgb_to_grayscale(rgb) if fitting.input_size[-1] == 1 else rgb


def prepare(pixels: tf.Tensor, fitting: Fitting) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one image as the network's input, and Model Garden's `image_info` for it."""
    size = fitting.input_size[:2]
    image = (tf.cast(pixels, tf.float32) - fitting.mean) / fitting.stddev
    if fitting.keeps_aspect:
        image, info = preprocess_ops.resize_and_crop_image(image, size, size)
        return tf.reshape(image, fitting.input_size), info
    image = _central_part(image, fitting)
    own = tf.cast(tf.shape(image)[:2], tf.float32)
    if not fitting.pads:
        image = tf.reshape(tf.image.resize(image, size, fitting.resize_method), fitting.input_size)
    if fitting.mean_image:
        image -= tf.constant(fitting.mean_image) / fitting.stddev
    scaled = tf.cast(tf.shape(image)[:2], tf.float32)
    return image, tf.stack([own, scaled, scaled / own, tf.zeros(2)])


def fit_pixels(pixels: tf.Tensor, fitting: Fitting) -> tf.Tensor:
    """Returns one image as the input of a classifier that normalizes 8-bit pixels by itself."""
    if fitting.pads:
        return padded(pixels, fitting.input_size[:2])
    with tf.device("CPU:0"):  # A GPU cannot resize uint8, and would send each channel back.
        part = _central_part(pixels, fitting)
        return resized(part, fitting.input_size[:2], fitting.resize_method)


def normalized(pixels: tf.Tensor) -> tf.Tensor:
    """Returns 8-bit RGB as the float32 values that Model Garden's pipeline gives."""
    return (tf.cast(pixels, tf.float32) - preprocess_ops.MEAN_RGB) / preprocess_ops.STDDEV_RGB


def as_pixels(images: tf.Tensor) -> tf.Tensor:
    """Returns 8-bit or `normalized` images as floats that are whole numbers from 0 to 255."""
    values = tf.cast(images, tf.float32)
    if images.dtype == tf.uint8:
        return values
    return tf.round(values * preprocess_ops.STDDEV_RGB + preprocess_ops.MEAN_RGB)


def padded(images: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Pads one image or a batch, 8-bit or normalized, below and on the right to at least `size`."""
    missing = tf.maximum(list(size) - tf.shape(images)[-3:-1], 0)
    paddings = [[0, 0]] * (images.shape.rank - 3) + [[0, missing[0]], [0, missing[1]], [0, 0]]
    if images.dtype.is_floating:
        result = tf.pad(images - normalized(_PADDING), paddings) + normalized(_PADDING)
    else:
        result = tf.pad(images, paddings, constant_values=_PADDING)
    return tf.ensure_shape(result, [*images.shape[:-3], None, None, images.shape[-1]])


def size_before_padding(images: tf.Tensor) -> tf.Tensor:
    """Returns the height and width of each normalized image, short of the grey that pads it."""
    differences = abs(tf.cast(images, tf.float32) - normalized(_PADDING))
    return size_before_zeros(tf.nn.relu(differences - _HALF_A_GREY_LEVEL))


def size_before_zeros(images: tf.Tensor) -> tf.Tensor:
    """Returns the height and width of each image, short of the zeros that pad it."""
    brightness = tf.reduce_max(tf.abs(images), -1)
    sides = []
    for across in (2, 1):
        is_filled = tf.cast(tf.reduce_max(brightness, across) > 0, tf.int32)
        positions = tf.range(1, (is_filled.shape[1] or tf.shape(is_filled)[1]) + 1)
        sides.append(tf.reduce_max(is_filled * positions, 1))
    return tf.stack(sides, -1)


def resized(image: tf.Tensor, size: Sequence[int], method: str) -> tf.Tensor:
    """Resizes an 8-bit image, with only one channel at a time in float32."""

    def resize() -> tf.Tensor:
        channels: list[tf.Tensor] = []
        for index in range(image.shape[-1]):
            with tf.control_dependencies(channels):
                values = tf.image.resize(image[..., index : index + 1], size, method)
            channels.append(tf.saturate_cast(tf.round(values), tf.uint8))
        return tf.concat(channels, -1)

    fitted = tf.cond(tf.reduce_all(tf.shape(image)[:2] == list(size)), lambda: image, resize)
    return tf.ensure_shape(fitted, [*size, image.shape[-1]])


def _central_part(image: tf.Tensor, fitting: Fitting) -> tf.Tensor:
    if not (share := fitting.crop_fraction):
        return image
    shorter = tf.cast(tf.reduce_min(tf.shape(image)[:2]), tf.float32)
    return preprocess_ops.center_crop_image(image, tf.where(shorter * share < 1, 1.0, share))
