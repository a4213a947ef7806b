"""Lets a replay see variables as the first pass saw them, and leave no trace in them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals


def read(handle: tf.Tensor) -> tf.Tensor:
    """Returns a variable's value. It shares the variable's buffer until the next write."""
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf_internals.variable_dtype(handle))


@contextlib.contextmanager
def rewound(values: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> Iterator[None]:
    """Sets each variable handle to its earlier value for a while."""
    present = [(handle, read(handle)) for handle, _ in values]
    _assign(values)
    try:
        yield
    finally:
        _assign(present)


def are_unchanged(values: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    """Says whether each variable handle still has its earlier value. NaN counts as unchanged."""
    changes = [
        tf.reduce_any(tf.not_equal(value, read(handle)) & tf.equal(value, value))
        for handle, value in values
        if value.dtype != tf.variant
    ]
    return tf.logical_not(tf.reduce_any([False, *changes]))


def replayed_reads(
    reads: Mapping[int, Sequence[tf.Tensor]],
) -> contextlib.AbstractContextManager[None]:
    """Answers each read of a variable, keyed by its handle's `id`, with the first pass's.

    This stands in for `rewound` in a `tf.compat.v1` graph, which does not order reads and writes.
    The replay's own writes are dropped there.
    """
    pending = {key: list(values) for key, values in reads.items()}
    graph = tf_internals.current_graph()

    def replace(op_type: str, inputs: Any, _: Any, outputs: Any, op_graph: tf.Graph | None) -> Any:
        if op_type == "ReadVariableOp" and op_graph is graph and pending.get(id(inputs[0])):
            return [pending[id(inputs[0])].pop(0)]
        return outputs

    return tf_internals.op_callback(replace)


def _assign(values: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> None:
    for handle, value in values:
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
