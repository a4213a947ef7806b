"""Takes the gradients of a task's train step without applying them, for a batch or its slices.

The task's own train step runs with a stand-in for the optimizer. So the loss, its scaling and the
weight decay are the task's, and the real optimizer can clip and all-reduce a mean of slices once.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals

# Takes a batch and an optimizer, and returns the loss.
Step = Callable[[Any, Any], tf.Tensor]
Pairs = list[tuple[tf.Tensor, tf.Variable]]


@tf_internals.unconverted
def capture_gradients(step: Step, batch: Any, optimizer: Any) -> tuple[tf.Tensor, Pairs]:
    """Returns the loss, and each gradient that the step would have applied, with its variable."""
    stand_in = _GradientCollector(optimizer)
    loss = step(batch, stand_in)
    pairs = (pair for pair in stand_in.pairs if pair[0] is not None)
    return loss, [(tf.convert_to_tensor(gradient), variable) for gradient, variable in pairs]


@tf_internals.unconverted
def average_gradients(
    step: Step,
    batch: Any,
    optimizer: Any,
    variables: Sequence[tf.Variable],
    count: int,
    unrolled: bool,
) -> tuple[tf.Tensor, Pairs]:
    """Returns the mean of what `capture_gradients` gives for `count` slices of the batch.

    Args:
      unrolled: Traces each slice anew, for steps that may not stand in a loop.
    """
    slices = tf.nest.map_structure(lambda each: _split(each, count), batch)
    places = {id(variable): place for place, variable in enumerate(variables)}
    reached: set[int] = set()

    @tf_internals.unconverted
    def add_slice(index: tf.Tensor, loss: tf.Tensor, totals: list[tf.Tensor]) -> tuple:
        # No slice may start while the one before it still holds memory.
        with tf.control_dependencies([loss, *totals]):
            index = tf.identity(index)
        part = tf.nest.map_structure(lambda each: tf.gather(each, index), slices)
        (own, pairs), totals = capture_gradients(step, part, optimizer), list(totals)
        for gradient, variable in pairs:
            reached.add(place := places[id(variable)])
            totals[place] += gradient / count
        return index + 1, loss + tf.cast(own, loss.dtype) / count, totals

    state = tf.constant(0), tf.constant(0.0), [tf.zeros(x.shape, x.dtype) for x in variables]
    if unrolled:
        for _ in range(count):
            state = add_slice(*state)
    else:
        state = tf.while_loop(lambda i, *_: i < count, add_slice, state, parallel_iterations=1)
    _, loss, totals = state
    return loss, [(totals[place], variables[place]) for place in sorted(reached)]


def _split(batched: tf.Tensor, count: int) -> tf.Tensor:
    """Adds a first axis, of the slices."""
    dynamic = tf.shape(batched)
    size, *rest = (dynamic[axis] if n is None else n for axis, n in enumerate(batched.shape))
    return tf.reshape(batched, [count, size // count, *rest])


class _GradientCollector:
    """Passes for an optimizer, but keeps the gradients instead of applying them."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        self.pairs: list[tuple[Any, tf.Variable]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Tasks scale the loss if `isinstance` finds a loss-scaling optimizer."""
        return type(self._optimizer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def apply_gradients(self, pairs: Iterable[tuple[Any, tf.Variable]]) -> None:
        self.pairs.extend(pairs)
