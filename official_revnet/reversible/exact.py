"""Makes reconstruction bit-exact.

`(x + r) - r` is `x` only if the sum does not round. It does not when both are multiples of a fixed
step and the sum is small enough for the significand to count those steps. So each stream's total
is held in at least float32, and all that is added to it is first rounded to that step.

The functions and the gradients keep the stream's own type. In half precision a total is therefore
kept as the stream that approximates it, and a rest.
"""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible import errors
from official_revnet.reversible.replay import passes

LIMIT = 2.0**12
# Significand bits left for the fraction.
_FRACTION_BITS = {tf.float32: 24 - 12, tf.float64: 53 - 12}


def to_grid(tensor: tf.Tensor) -> tf.Tensor:
    """Rounds to the totals' type and step. No gradient passes."""
    if tensor.dtype not in _FRACTION_BITS:
        tensor = tf.cast(tensor, tf.float32)
    scale = 2.0 ** _FRACTION_BITS[tensor.dtype]
    return tf.round(tf.stop_gradient(tensor) * scale) * (1 / scale)


def apart(total: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The stream and the rest. Only XLA fuses the bit operations that make the rest small."""
    if total.dtype == dtype:
        return total, None
    if not passes.is_compiled():
        return tf.cast(total, dtype), total
    bits = tf.bitcast(total, tf.int32)
    # The lowest bit sends ties away from zero, so the stream's error always fits in 16 bits.
    return tf.cast(tf.bitcast(bits | 1, tf.float32), dtype), tf.cast(bits, tf.int16)


def total_of(stream: tf.Tensor, rest: tf.Tensor | None) -> tf.Tensor:
    """Undoes `apart`. No gradient passes."""
    stream = tf.stop_gradient(stream)
    if rest is None or rest.dtype.is_floating:
        return stream if rest is None else rest
    near = tf.bitcast(tf.cast(stream, tf.float32), tf.int32)
    return tf.bitcast(near + tf.cast(rest - tf.cast(near, tf.int16), tf.int32), tf.float32)


def with_gradient_of(unrounded: tf.Tensor, rounded: tf.Tensor) -> tf.Tensor:
    """Returns `rounded`, whose gradient passes straight to `unrounded`."""
    # Adding an exact zero stays exact however an optimizer reorders the sum.
    return rounded + (unrounded - tf.stop_gradient(unrounded))


def magnitude(total: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_max(tf.abs(total)), tf.float32)


def require_in_range(peak: tf.Tensor, tensors: Sequence[tf.Tensor], name: str) -> list[tf.Tensor]:
    return errors.require(
        tf.logical_not(peak >= LIMIT),
        f"A stream of {name} left the range in which exact reversal holds (below {LIMIT:.0f} in "
        "size). Normalize the inputs or lower the learning rate; or turn exact off.",
        tensors,
    )
