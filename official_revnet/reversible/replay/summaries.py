"""Condenses a tensor, so that it can be compared with a later one without being kept.

A summary checks a replay for what `comparison` cannot see, such as noise from a `numpy_function`.
It reads every element once, as a matrix whose rows are each added up with scattered signs. A sample
reads only a few, which is enough to estimate drift.
"""

import numpy as np
import tensorflow as tf

# Errors, as a share of the summary's size, that rounding does not reach: when the replay has the
# same arguments and full precision, and when it does not.
TIGHT, LOOSE = 0.01, 0.1
_ROWS, _PRIME = 1024, 46_337
# The stride is prime, so that the sample does not keep landing on one channel.
_SAMPLE_SIZE, _STRIDE = 256, 1_000_003


def take(tensor: tf.Tensor) -> tf.Tensor:
    tensor, size = tf.stop_gradient(tensor), tensor.shape.num_elements()
    if size and size % _ROWS == 0:
        return _row_sums(tensor, size // _ROWS)
    flat = tf.reshape(tensor, [-1])
    if size is not None and size < _ROWS:
        return tf.cast(flat, tf.float32)
    width = (size or tf.size(flat, tf.int64)) // _ROWS
    count = width * _ROWS
    return tf.concat([_row_sums(flat[:count], width)[:count], tf.cast(flat[count:], tf.float32)], 0)


def _row_sums(values: tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
    is_known = isinstance(width, int)
    places = (np.arange if is_known else tf.range)(width) % _PRIME
    signs, count = places * places % _PRIME % 2 * 2 - 1, width
    if not is_known:
        signs, count = tf.cast(signs, tf.float32), tf.cast(width, tf.float32)
    # With this scale the sums are as large as the elements, and do not overflow in float16.
    weights = tf.cast(signs[:, None] * count**-0.5, values.dtype)
    sums = tf.matmul(tf.reshape(values, [_ROWS, width]), weights)
    return tf.cast(tf.reshape(sums, [-1]), tf.float32)


def agree(earlier: tf.Tensor, later: tf.Tensor, tolerance: float) -> tf.Tensor:
    """Says whether two summaries differ by no more than rounding. What is not finite agrees."""
    error = tf.abs(later - earlier)
    both = tf.where(tf.math.is_finite(error), tf.stack([error, tf.abs(earlier)]), 0.0)
    largest = tf.reduce_max(both, 1)
    # The largest of a thousand sums is about three times their usual size.
    return largest[0] <= tf.maximum(tolerance / 3 * largest[1], 1e-6)


def sample(tensor: tf.Tensor) -> tf.Tensor:
    """Returns some scattered elements, in a buffer of their own."""
    flat = tf.reshape(tf.stop_gradient(tensor), [-1])
    size = tf.size(flat, tf.int64)
    places = tf.range(tf.minimum(size, _SAMPLE_SIZE), dtype=tf.int64) * _STRIDE
    return tf.cast(tf.gather(flat, places % tf.maximum(size, 1)), tf.float32)


def relative_error(earlier: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.norm(later - earlier), tf.norm(earlier))
