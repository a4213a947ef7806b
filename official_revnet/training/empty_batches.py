"""Gets a replica through an evaluation step when the last batch leaves it no example.

Many kernels fail on an empty batch, and a replica cannot skip a step that the others take. So it
scores a borrowed example, and the result is taken back.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
import tf_keras


def size_of(batch: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(batch)[0])[0]


def stand_in(strategy: tf.distribute.Strategy, batches: Any) -> Any:
    """Returns one example to fill an empty batch with, or None where no batch can be empty."""
    first, *others = strategy.experimental_local_results(batches)
    if not others or isinstance(strategy, tf.distribute.TPUStrategy):
        return None
    return tf.nest.map_structure(lambda tensor: tensor[:1], first)


@contextlib.contextmanager
def filled(batch: Any, example: Any, metrics: Sequence[tf_keras.metrics.Metric]) -> Iterator[Any]:
    """Gives the batch to score. Within a replica, a metric's variables are that replica's own."""
    if example is None:
        yield batch
        return
    is_empty = size_of(batch) == 0
    before = [(each, tf.identity(each)) for metric in metrics for each in metric.variables]
    yield tf.cond(is_empty, lambda: example, lambda: batch)
    for variable, value in before:
        variable.assign(tf.where(is_empty, value, variable))


def without_stand_ins(by_replica: Sequence[tuple[Any, tf.Tensor]]) -> Any:
    """Drops the outputs of borrowed examples, and makes the nest of tuples that tasks expect."""
    real = [outputs for outputs, size in by_replica if size > 0]
    return tf.nest.map_structure(lambda *values: values, *real)
