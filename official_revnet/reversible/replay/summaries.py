"""Condenses a tensor into about a thousand numbers, to which every element contributes.

This checks a replay for what `comparison` cannot see, such as noise from a `tf.numpy_function`.
The tensor is read once, as the rows of a matrix that are added up with scattered signs.
"""

import tensorflow as tf

# Errors, as a share of the summary's size, that rounding does not reach: when the replay has the
# same arguments and full precision, and when it does not.
TIGHT, LOOSE = 0.01, 0.1
# A multiple of 32, so that whole rows can be sliced off without a copy, but not a power of two, so
# that a column does not hold one channel only.
_WIDTH = 992
# A prime whose square fits in 32 bits.
_PRIME = 46_337


def take(tensor: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(tf.stop_gradient(tensor), [-1])
    if flat.shape[0] is not None and flat.shape[0] < _WIDTH:
        return tf.cast(flat, tf.float32)
    size = tf.size(flat, tf.int64) if flat.shape[0] is None else flat.shape[0]
    rows = size // _WIDTH
    numbers = tf.range(tf.cast(rows, tf.int32)) % _PRIME
    signs = tf.cast(numbers * numbers % _PRIME % 2 * 2 - 1, tf.float32)
    # With this scale the sums are as large as the elements, and do not overflow in float16.
    weights = tf.cast(signs * tf.math.rsqrt(tf.cast(rows, tf.float32)), flat.dtype)
    sums = weights[None] @ tf.reshape(flat[: rows * _WIDTH], [rows, _WIDTH])
    # Joining copies, so the summary does not keep the tensor's buffer alive.
    return tf.cast(tf.concat([sums[0, : rows * _WIDTH], flat[rows * _WIDTH :]], 0), tf.float32)


def agree(earlier: tf.Tensor, later: tf.Tensor, tolerance: float) -> tf.Tensor:
    """Whether two summaries differ by no more than rounding. What is not finite agrees."""
    finite = tf.math.is_finite(earlier) & tf.math.is_finite(later)
    earlier, later = tf.where(finite, earlier, 0.0), tf.where(finite, later, 0.0)
    typical = tf.sqrt(tf.reduce_mean(tf.square(earlier)))
    allowed = tolerance * (typical + tf.abs(earlier)) + 1e-6
    return tf.logical_not(tf.reduce_any(tf.abs(later - earlier) > allowed))
