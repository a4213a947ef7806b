"""Orders a graph so that one replay's activations are freed before the next one's are made.

Left alone, TensorFlow starts every replay that it can and postpones weight gradients, which keep
activations alive; and XLA merges a replay with the forward pass. Either undoes the saving.
"""

from typing import Any, TypeVar

import tensorflow as tf

from official_revnet.reversible import passes, tf_internals

Structure = TypeVar("Structure")


def fence(values: Structure) -> Structure:
    """Returns a nest of tensors, none of which is available until all have been computed."""
    if tf.executing_eagerly():
        return values
    leaves: list[Any] = tf.nest.flatten(values, expand_composites=True)
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, tf.Tensor)]
    tensors = [tf.convert_to_tensor(leaves[index]) for index in places]
    if not tensors:
        return values
    if passes.is_compiled():
        tied = tf_internals.optimization_barrier(*tensors)
        for before, after in zip(tensors, tied, strict=True):
            after.set_shape(before.shape)
    else:
        with tf.control_dependencies([tf.group(tensors)]):
            tied = [tf.identity(tensor) for tensor in tensors]
    for index, tensor in zip(places, tied, strict=True):
        leaves[index] = tensor
    return tf.nest.pack_sequence_as(values, leaves, expand_composites=True)


def after_values(tensors: list[tf.Tensor], others: list[tf.Tensor | None]) -> list[tf.Tensor]:
    """Returns `tensors` plus a zero that only the values of `others` can give."""
    heads = [tf.math.real(tf.reshape(each, [-1])[:1]) for each in others if each is not None]
    zero = sum(tf.reduce_sum(tf.cast(head < head, tf.float32)) for head in heads)
    return [tensor + tf.cast(zero, tensor.dtype) for tensor in tensors]
