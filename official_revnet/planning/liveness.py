"""Follows a graph's tensors as TensorFlow's executor would make and free them.

Nothing here is fitted to measurements. It leaves out what kernels need for scratch, and tensors
whose shape depends on the data.
"""

import dataclasses
import graphlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from official_revnet.modeling.tiles import loops
from official_revnet.planning import fusion, op_kinds
from official_revnet.planning.op_kinds import size_of, values_read
from official_revnet.reversible.compat import tf_internals


@dataclasses.dataclass(frozen=True)
class Buffer:
    """Alive from the op at `start` in the schedule to the op at `end`, both included."""

    tensor: tf.Tensor
    start: int
    end: int


def bypass_joins(graph: tf.Graph) -> None:
    """Lets each tensor pass an `IdentityN` without waiting for the others, as Grappler does."""
    for op in graph.get_operations():
        if body := loops.body_of(op):
            bypass_joins(body)
        if op.type == "IdentityN" and not op.control_inputs:
            for before, after in zip(op.inputs, op.outputs, strict=True):
                tf_internals.replace_uses(after, before)


def schedule(graph: tf.Graph, goals: Sequence[tf.Operation] = ()) -> list[tf.Operation]:
    """Returns the ops that the `goals` or else the whole step need, each as soon as it is ready."""
    needs: dict[tf.Operation, set[tf.Operation]] = {}
    pending = list(goals) or [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while pending:
        if (op := pending.pop()) not in needs:
            needs[op] = {*(tensor.op for tensor in values_read(op)), *_awaited(op)}
            pending += needs[op]
    order = graphlib.TopologicalSorter[tf.Operation]()
    ordered = [op for op in graph.get_operations() if op in needs]
    for op in ordered:  # First alone, so that ops which are ready together keep the graph's order.
        order.add(op)
    for op in ordered:
        order.add(op, *needs[op])
    return list(order.static_order())


def _awaited(op: tf.Operation) -> list[tf.Operation]:
    """Returns the control inputs that really hold the op back.

    As traced, the `If` in a stepwise learning rate follows the check of the last replay, so that
    every update would wait for the whole backward pass. In a step that runs, none does.
    """
    return [each for each in op.control_inputs if (each.type, op.type) != ("Assert", "If")]


def buffers(ops: list[tf.Operation], compiled: bool) -> Iterator[Buffer]:
    """Yields each buffer and its life. With `compiled`, as XLA lays them out for a GPU."""
    roots = fusion.roots(ops) if compiled else _aliases(ops)
    made: dict[str, tuple[tf.Tensor, int]] = {}
    last_use: dict[str, int] = {}

    def buffers_read(op: tf.Operation) -> list[str]:
        names = (name for each in values_read(op) for name in roots.get(each.name, [each.name]))
        return [name for name in names if name in made]

    for time, op in enumerate(ops):
        last_use.update(dict.fromkeys(buffers_read(op), time))
        for tensor in op.outputs:
            if tensor.name not in roots and op.type not in op_kinds.FREE and size_of(tensor):
                made[tensor.name], last_use[tensor.name] = (tensor, time), time
    for time, op in enumerate(ops):
        if op.type in op_kinds.IN_PLACE and op.outputs[0].name in made:
            size, names = size_of(op.outputs[0]), buffers_read(op)
            dying = [n for n in names if last_use[n] == time and size_of(made[n][0]) == size]
            if dying:
                last_use[min(dying)] -= 1
        elif loops.body_of(op):  # It adds to its totals in place.
            for zeros in op.inputs:
                if zeros.op.type == "Fill" and zeros.name in made:
                    last_use[zeros.name] -= 1
    return (Buffer(tensor, start, last_use[name]) for name, (tensor, start) in made.items())


def _aliases(ops: list[tf.Operation]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for op in ops:
        for index, after in enumerate(op.outputs):
            if (before := op_kinds.renamed_input(op, index)) is not None:
                found[after.name] = found.get(before.name, {before.name})
    return found
