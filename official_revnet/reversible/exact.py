"""Makes reconstruction bit-exact.

`(x + r) - r` is `x` only if the sum does not round. It does not when both are multiples of a fixed
step and the sum is small enough for the significand to count those steps. So the streams are held
in at least float32, and all that is added to them is first rounded to that step.
"""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible import errors

LIMIT = 2.0**12
# Significand bits left for the fraction.
_FRACTION_BITS = {tf.float32: 24 - 12, tf.float64: 53 - 12}


def to_grid(tensor: tf.Tensor) -> tf.Tensor:
    """Rounds to the streams' type and step. The gradient passes straight through."""
    if tensor.dtype not in _FRACTION_BITS:
        tensor = tf.cast(tensor, tf.float32)
    scale = 2.0 ** _FRACTION_BITS[tensor.dtype]
    constant = tf.stop_gradient(tensor)
    # Adding an exact zero stays exact however an optimizer reorders the sum.
    return tf.round(constant * scale) * (1 / scale) + (tensor - constant)


def magnitude(stream: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_max(tf.abs(tf.stop_gradient(stream))), tf.float32)


def require_in_range(peak: tf.Tensor, tensors: Sequence[tf.Tensor], name: str) -> list[tf.Tensor]:
    return errors.require(
        tf.logical_not(peak >= LIMIT),
        f"A stream of {name} left the range in which exact reversal holds (below {LIMIT:.0f} in "
        "size). Normalize the inputs or lower the learning rate; or turn exact off.",
        tensors,
    )
