"""Orders a graph so that one replay's activations are freed before the next one's are made.

Left alone, TensorFlow starts every replay that it can and postpones weight gradients, which keep
activations alive; and XLA merges a replay with the forward pass. Either undoes the saving.
"""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes

Structure = TypeVar("Structure")


def fence(values: Structure) -> Structure:
    """Returns a nest of tensors, none of which is available until all have been computed."""
    if tf.executing_eagerly():
        return values
    return transform_together(_tie, values)


def transform_together(
    transform: Callable[[list[tf.Tensor]], list[tf.Tensor]], values: Structure
) -> Structure:
    """Passes the tensors of a nest through one call. Of a sparse gradient, only its values go."""
    leaves = tf.nest.flatten(values)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, tf.Tensor | tf.IndexedSlices)]
    if not places:
        return values
    tensors = [getattr(leaves[index], "values", leaves[index]) for index in places]
    for index, tensor in zip(places, transform(tensors), strict=True):
        leaf = leaves[index]
        sparse = isinstance(leaf, tf.IndexedSlices)
        leaves[index] = (
            tf.IndexedSlices(tensor, leaf.indices, leaf.dense_shape) if sparse else tensor
        )
    return tf.nest.pack_sequence_as(values, leaves)


def _tie(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
    if not passes.is_compiled():
        with tf.control_dependencies([tf.group(tensors)]):
            return [tf.identity(tensor) for tensor in tensors]
    tied = tf_internals.optimization_barrier(*tensors)
    for before, after in zip(tensors, tied, strict=True):
        after.set_shape(before.shape)
    return tied


def gradients_together(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns `tensors`. In a replay, none of their gradients goes on until all are known."""
    if tf.executing_eagerly() or not passes.is_replaying():
        return tensors
    # Unlike a custom gradient, this leaves the graph free to skip those whose value is not used.
    with tf_internals.stop_recording():
        copies = [tf.identity(tensor) for tensor in tensors]
    tf_internals.record_operation("Fence", copies, tensors, lambda *grads: fence(list(grads)))
    return copies


def after_values(tensors: list[tf.Tensor], others: list[tf.Tensor | None]) -> list[tf.Tensor]:
    """Returns `tensors` plus a zero that only the values of `others` can give."""
    heads = [tf.math.real(tf.reshape(each, [-1])[:1]) for each in others if each is not None]
    zero = sum(tf.reduce_sum(tf.cast(head < head, tf.float32)) for head in heads)
    return [tensor + tf.cast(zero, tensor.dtype) for tensor in tensors]
