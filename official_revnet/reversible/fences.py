"""Orders a graph so that one replay's activations are freed before the next one's are made.

Left alone, TensorFlow starts every replay that it can and postpones weight gradients, which keep
activations alive; and XLA merges a replay with the forward pass. Either undoes the saving.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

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
    return _fence_gradients(tensors)


class Turns(threading.local):
    """Makes the backward passes of calls that do not depend on each other run one at a time.

    They go in reverse order. Each call takes a baton from the one before, and the baton's gradient
    holds that one back. Replicas run on threads of their own, so each has its own baton.
    """

    _baton: tf.Tensor | None = None

    def join(self, function: Callable[..., Any], is_first: bool) -> Callable[..., Any]:
        """Returns `function`, whose first argument is a nest of tensors, changed to take a turn."""

        @tf_internals.unconverted
        def in_turn(inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if tf.executing_eagerly() or not tf_internals.could_possibly_record():
                return function(inputs, *args, **kwargs)
            baton = self._baton
            if not is_first and baton is not None and baton.graph is tf_internals.current_graph():
                inputs, _ = transform_together(_fence_gradients, (inputs, baton))
            outputs = function(inputs, *args, **kwargs)
            outputs, self._baton = transform_together(_fence_gradients, (outputs, tf.zeros([])))
            return outputs

        return tf.__internal__.decorator.make_decorator(function, in_turn)


def _fence_gradients(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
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
