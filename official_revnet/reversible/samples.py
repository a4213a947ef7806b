"""Compares a tensor with its earlier self through a few of its elements, at next to no cost."""

import tensorflow as tf

SAMPLE_SIZE = 256
# Reconstruction in float32 moves nearly every element by far less than this share of their size.
_ELEMENT_TOLERANCE = 0.02
_SHARE_ALLOWED_TO_DIFFER = 0.1
# Prime, so that the sample does not keep landing on one channel.
_STRIDE = 1_000_003


def take(tensor: tf.Tensor) -> tf.Tensor:
    """Up to `SAMPLE_SIZE` scattered elements, in a buffer of their own."""
    flat = tf.reshape(tf.stop_gradient(tensor), [-1])
    size = tf.size(flat, tf.int64)
    places = tf.range(tf.minimum(size, SAMPLE_SIZE), dtype=tf.int64) * _STRIDE
    return tf.cast(tf.gather(flat, places % tf.maximum(size, 1)), tf.float32)


def relative_error(earlier: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.norm(later - earlier), tf.norm(earlier))


def agree(earlier: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
    """Whether two samples differ by no more than rounding. NaN counts as agreeing."""
    tolerance = _ELEMENT_TOLERANCE * tf.sqrt(tf.reduce_mean(tf.square(earlier))) + 1e-6
    differs = tf.cast(tf.abs(later - earlier) > tolerance, tf.float32)
    return tf.logical_not(tf.reduce_mean(differs) > _SHARE_ALLOWED_TO_DIFFER)
