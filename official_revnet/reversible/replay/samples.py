"""Estimates how far a tensor has drifted from a few of its elements, at next to no cost."""

import tensorflow as tf

SAMPLE_SIZE = 256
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
