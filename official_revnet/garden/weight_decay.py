"""Makes each kernel's L2 gradient wait for the kernel's other gradient.

It depends on nothing but the kernel, so TensorFlow would compute it first and hold it until the
backward pass reaches that layer. All of them together are as large as the network.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals


@contextlib.contextmanager
def added_last() -> Iterator[None]:
    """Reorders the train step that is traced inside. Its results stay the same."""
    graph = tf_internals.current_graph()
    start = len(graph.get_operations()) if graph else 0
    yield
    for op in graph.get_operations()[start:] if graph else ():
        if op.type == "L2Loss":
            for product in _consumers(op.inputs[0], "Mul"):
                for total in _consumers(product.outputs[0], "AddN"):
                    others = [each.op for each in total.inputs if each.op is not product]
                    tf_internals.run_after(product, others)


def _consumers(tensor: tf.Tensor, op_type: str) -> list[tf.Operation]:
    return [op for op in tensor.consumers() if op.type == op_type]
