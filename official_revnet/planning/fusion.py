"""Tells which tensors XLA computes inside other kernels on a GPU, so that they take no memory."""

import collections
from collections.abc import Sequence

import tensorflow as tf

from official_revnet.planning import op_kinds

# Fitted to five programs compiled for an H100, none of them in benchmarks/plan_accuracy.py.
_MOST_READ_PER_BYTE = 1.6
_FUSING_READERS = op_kinds.FUSIBLE | op_kinds.REDUCTIONS


def roots(ops: Sequence[tf.Operation]) -> dict[str, set[str]]:
    """Returns, for each tensor without a buffer, the buffers that are read in its place."""
    origin: dict[str, tf.Tensor] = {}
    readers: dict[str, list[tf.Operation]] = collections.defaultdict(list)
    for op in ops:
        for index, tensor in enumerate(op.outputs):
            source = _renamed(op, index, origin)
            origin[tensor.name] = tensor if source is None else origin[source.name]
        if op.type == op_kinds.BARRIER or not op.outputs or _renamed(op, 0, origin) is None:
            for tensor in op_kinds.values_read(op):
                readers[origin[tensor.name].name].append(op)

    found: dict[str, set[str]] = {}
    for op in ops:
        for tensor in op.outputs:
            if (own := origin[tensor.name]) is not tensor:
                found[tensor.name] = found.get(own.name, {own.name})
            elif op.type in op_kinds.FUSIBLE:
                inputs = (found.get(each.name, {each.name}) for each in op_kinds.values_read(op))
                read = set[str]().union(*inputs)
                if _is_fused(tensor, readers[tensor.name], [origin[name] for name in read]):
                    found[tensor.name] = read
    return found


def _is_fused(tensor: tf.Tensor, readers: list[tf.Operation], sources: list[tf.Tensor]) -> bool:
    if all(each.op.type in ("ReadVariableOp", "Const") for each in sources):
        return True  # Such as a kernel's cast, which is made just before its use.
    if any(op.type not in _FUSING_READERS for op in readers):
        return False
    # Each reader repeats the work, which pays only if that reads little more than it would write.
    count = tensor.shape.num_elements() or 0
    read = sum(
        min(op_kinds.size_of(each), count * each.dtype.size)
        for each in sources
        if op_kinds.size_of(each)
    )
    return len(readers) < 2 or read <= _MOST_READ_PER_BYTE * op_kinds.size_of(tensor)


def _renamed(op: tf.Operation, index: int, origin: dict[str, tf.Tensor]) -> tf.Tensor | None:
    """Returns the tensor that an output only renames, if any. A split undoes a join."""
    if (renamed := op_kinds.renamed_input(op, index)) is not None:
        return renamed
    if op.type == "Split":
        joining = origin[op.inputs[1].name].op
        if joining.type == "ConcatV2" and len(joining.inputs) == len(op.outputs) + 1:
            part = joining.inputs[index]
            return part if part.shape == op.outputs[index].shape else None
    return None
