"""Follows tensors and variables across the graphs that capture them."""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals


class Captures:
    """Looks up many tensors at the cost of reading each graph's captures once."""

    def __init__(self) -> None:
        self._by_graph: dict[tf.Graph, dict[int, tf.Tensor]] = {}

    def origins(self, tensor: tf.Tensor) -> list[tf.Tensor]:
        """Returns `tensor`, then the tensor of each enclosing graph that it stands for."""
        if tf_internals.is_eager_tensor(tensor):
            return [tensor]
        if tensor.graph not in self._by_graph:
            pairs = getattr(tensor.graph, "captures", ())
            self._by_graph[tensor.graph] = {id(inner): outer for outer, inner in pairs}
        outer = self._by_graph[tensor.graph].get(id(tensor))
        return [tensor] if outer is None else [tensor, *self.origins(outer)]


def origins(tensor: tf.Tensor) -> list[tf.Tensor]:
    return Captures().origins(tensor)


def stand_ins(origins: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the tensors that ops made now will be given for one outside tensor.

    A backward pass may be traced into a graph of its own, which captures that tensor anew.
    """
    graph = tf_internals.current_graph()
    if origins[0].dtype == tf.resource or not hasattr(graph, "capture"):
        return [origins[0]]
    captured = [graph.capture(tensor) for tensor in origins]  # type: ignore[union-attr]
    return list({id(tensor): tensor for tensor in captured}.values())


def graph_of(tensor: tf.Tensor) -> tf.Graph | None:
    return None if tf_internals.is_eager_tensor(tensor) else tensor.graph


def handles_of(variable: tf.Variable) -> list[tf.Tensor]:
    """Returns a variable's handle, or one per replica.

    On a TPU, one handle stands for all replicas.
    """
    if tf_internals.is_on_tpu(variable):
        return [variable.handle]
    return [part.handle for part in getattr(variable, "values", [variable])]


def is_variable_handle(tensor: tf.Tensor) -> bool:
    return tensor.dtype == tf.resource and tf_internals.variable_dtype(tensor) is not None


def is_differentiable(dtype: tf.DType | None) -> bool:
    return dtype is not None and (dtype.is_floating or dtype.is_complex or dtype == tf.variant)
