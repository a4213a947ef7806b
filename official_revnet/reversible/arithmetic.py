"""Adds a residual to a stream and takes it off again: `Plain`ly, or `Exact`ly to the bit.

`(x + r) - r` is `x` only if the sum does not round. It does not when both are multiples of a fixed
step and the sum is small enough for the significand to count those steps. So `Exact` holds each
stream's total in at least float32, and first rounds all that is added to it to that step.

The functions and the gradients keep the stream's own type. In half precision a total is therefore
kept as the stream that approximates it, and a rest.
"""

from collections.abc import Callable

import tensorflow as tf

from official_revnet.reversible import errors, fences
from official_revnet.reversible.replay import passes

LIMIT = 2.0**12
# Significand bits left for the fraction.
_FRACTION_BITS = {tf.float32: 24 - 12, tf.float64: 53 - 12}


class Plain:
    """Ordinary sums in the streams' own type. Its methods change the list of streams in place.

    Attributes:
      rests: What each stream lacks of its total. Here, nothing.
    """

    def __init__(self) -> None:
        self.rests: list[tf.Tensor | None] = [None, None]

    def add(self, streams: list[tf.Tensor], target: int, residual: Callable[[], tf.Tensor]) -> None:
        streams[target] += residual()

    def finish(self, streams: list[tf.Tensor]) -> None:
        """Checks the streams after the last addition."""

    def subtract(
        self, stream: tf.Tensor, rest: tf.Tensor | None, residual: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the stream and its rest as they were before `residual` was added."""
        # XLA folds a scaling and a sum into the convolution before them, but not a difference.
        return stream + residual * -1 if passes.is_compiled() else stream - residual, None


class Exact(Plain):
    """Sums that do not round. Making it rounds `streams`.

    Args:
      is_replayed: Whether the engine supplies the gradients. If not, they pass through the sums.
    """

    def __init__(self, streams: list[tf.Tensor], name: str, is_replayed: bool) -> None:
        super().__init__()
        self._name, self._is_replayed, self._peak = name, is_replayed, tf.constant(0.0)
        for index in range(2):
            self._settle(streams, index, to_grid(streams[index]))

    def add(self, streams: list[tf.Tensor], target: int, residual: Callable[[], tf.Tensor]) -> None:
        if self._is_replayed:
            # This measures the last total at once, so that it is not kept alive for that. It also
            # makes XLA round the source as it will for the replay, which a fence precedes too.
            streams[:], self.rests, self._peak = fences.fence((streams, self.rests, self._peak))
        term = residual()
        total = total_of(streams[target], self.rests[target]) + to_grid(term)
        self._settle(streams, target, total, term)

    def finish(self, streams: list[tf.Tensor]) -> None:
        streams[:] = errors.require(
            tf.logical_not(self._peak >= LIMIT),
            f"A stream of {self._name} left the range in which exact reversal holds (below "
            f"{LIMIT:.0f} in size). Normalize the inputs or lower the learning rate; or turn exact "
            "off.",
            streams,
        )

    def subtract(
        self, stream: tf.Tensor, rest: tf.Tensor | None, residual: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        return split_total(total_of(stream, rest) - to_grid(residual), stream.dtype)

    def _settle(
        self, streams: list[tf.Tensor], index: int, total: tf.Tensor, *terms: tf.Tensor
    ) -> None:
        """Makes `total`, which is a stream plus `terms`, the new value of that stream."""
        rounded, self.rests[index] = split_total(total, streams[index].dtype)
        if not self._is_replayed:
            unrounded = tf.add_n([streams[index], *terms])
            # This adds an exact zero that carries the gradient, however the sum is reordered.
            rounded += unrounded - tf.stop_gradient(unrounded)
        streams[index] = rounded
        self._peak = tf.maximum(self._peak, tf.cast(tf.reduce_max(tf.abs(total)), tf.float32))


def to_grid(tensor: tf.Tensor) -> tf.Tensor:
    """Rounds to the totals' type and step. No gradient passes."""
    if tensor.dtype not in _FRACTION_BITS:
        tensor = tf.cast(tensor, tf.float32)
    scale = 2.0 ** _FRACTION_BITS[tensor.dtype]
    return tf.round(tf.stop_gradient(tensor) * scale) * (1 / scale)


def split_total(total: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Splits a float32 total into a half-precision stream and a rest.

    Only XLA fuses the bit operations that make the rest small. Elsewhere it is the total itself.
    """
    if total.dtype == dtype:
        return total, None
    if not passes.is_compiled():
        return tf.cast(total, dtype), total
    bits = tf.bitcast(total, tf.int32)
    # The lowest bit sends ties away from zero, so the stream's error always fits in 16 bits.
    return tf.cast(tf.bitcast(bits | 1, tf.float32), dtype), tf.cast(bits, tf.int16)


def total_of(stream: tf.Tensor, rest: tf.Tensor | None) -> tf.Tensor:
    """Undoes `split_total`. No gradient passes."""
    stream = tf.stop_gradient(stream)
    if rest is None or rest.dtype.is_floating:
        return stream if rest is None else rest
    near = tf.bitcast(tf.cast(stream, tf.float32), tf.int32)
    return tf.bitcast(near + tf.cast(rest - tf.cast(near, tf.int16), tf.int32), tf.float32)
