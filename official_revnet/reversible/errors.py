"""How the engine refuses work that it cannot get right."""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible.replay import passes


def require(holds: tf.Tensor, message: str, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns `tensors`, after a check made while the step runs.

    XLA drops assertions, so there a failed check turns the tensors into NaN.
    """
    if passes.is_compiled():
        poison = tf.where(holds, 1.0, float("nan"))
        return [tensor * tf.cast(poison, tensor.dtype) for tensor in tensors]
    if tf.executing_eagerly():
        if not holds:
            raise tf.errors.InvalidArgumentError(None, None, message)
        return list(tensors)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message])]):
        return [tf.identity(tensor) for tensor in tensors]
