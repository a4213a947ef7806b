"""Follows a graph's tensors as TensorFlow's executor would make and free them.

Nothing here is fitted to measurements. It leaves out what kernels need for scratch, and tensors
whose shape depends on the data.
"""

import collections
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

# Output n is input n under another name.
_ALIASES = {"Identity", "IdentityN", "PreventGradient", "StopGradient", "EnsureShape"}
_ALIASES |= {"Reshape", "Squeeze", "ExpandDims"}
# Their results exist before the step, or are folded into constants.
_FREE = {"Placeholder", "Const", "ReadVariableOp", "Shape", "ShapeN", "Size", "Rank"}
# These write over an input that nothing else needs.
_IN_PLACE = {"AddN", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "BiasAdd", "Maximum", "Minimum"}
_IN_PLACE |= {
    "Relu",
    "Relu6",
    "ReluGrad",
    "Relu6Grad",
    "Sigmoid",
    "SigmoidGrad",
    "Tanh",
    "SelectV2",
}
_IN_PLACE |= {"TanhGrad", "Exp", "Log", "Log1p", "Pow", "Square", "Abs", "Round", "Reciprocal"}


@dataclasses.dataclass(frozen=True)
class Buffer:
    """Alive from the op at `start` in the schedule to the op at `end`, both included."""

    tensor: tf.Tensor
    start: int
    end: int


def schedule(graph: tf.Graph) -> list[tf.Operation]:
    """The ops that the step needs, each as soon as it is ready."""
    needs: dict[tf.Operation, set[tf.Operation]] = {}
    pending = [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while pending:
        if (op := pending.pop()) not in needs:
            needs[op] = {*(tensor.op for tensor in _inputs(op)), *op.control_inputs}
            pending += needs[op]
    ordered = [op for op in graph.get_operations() if op in needs]
    waiting = collections.defaultdict(list)
    for op in ordered:
        for needed in needs[op]:
            waiting[needed].append(op)
    ready = [op for op in ordered if not needs[op]]
    for op in ready:  # Grows as it is read.
        for follower in waiting[op]:
            needs[follower].remove(op)
            if not needs[follower]:
                ready.append(follower)
    return ready


def buffers(ops: list[tf.Operation]) -> Iterator[Buffer]:
    owner: dict[str, str] = {}
    made: dict[str, tuple[tf.Tensor, int]] = {}
    last_use: dict[str, int] = {}
    for time, op in enumerate(ops):
        for tensor in _inputs(op):
            if tensor.name in owner:
                last_use[owner[tensor.name]] = time
        for index, tensor in enumerate(op.outputs):
            if _is_alias(op):
                if op.inputs[index].name in owner:
                    owner[tensor.name] = owner[op.inputs[index].name]
            elif op.type not in _FREE and size_of(tensor):
                owner[tensor.name], last_use[tensor.name] = tensor.name, time
                made[tensor.name] = (tensor, time)
    for time, op in enumerate(ops):
        if op.type in _IN_PLACE:
            size = size_of(op.outputs[0])
            names = [owner[each.name] for each in op.inputs if each.name in owner]
            dying = [n for n in names if last_use[n] == time and size_of(made[n][0]) == size]
            if dying:
                last_use[dying[0]] -= 1
    return (Buffer(tensor, start, last_use[name]) for name, (tensor, start) in made.items())


def size_of(tensor: tf.Tensor | tf.TensorSpec | tf.Variable) -> int:
    return (tensor.shape.num_elements() or 0) * tensor.dtype.size if _is_plain(tensor.dtype) else 0


def _is_plain(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_integer or dtype.is_bool


def _is_alias(op: tf.Operation) -> bool:
    if op.type in ("Cast", "ConcatV2") and size_of(op.inputs[0]) == size_of(op.outputs[0]):
        return op.inputs[0].dtype == op.outputs[0].dtype
    return op.type in _ALIASES


def _inputs(op: tf.Operation) -> list[tf.Tensor]:
    """Those whose values it reads."""
    reads_shape = op.type in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
    return [each for each in op.inputs if not (reads_shape and each.shape.is_fully_defined())]
