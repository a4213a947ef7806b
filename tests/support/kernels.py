"""Finds the ops of a traced graph for which TensorFlow's registry has no kernel on a GPU.

The wheel registers its GPU kernels on any machine, so this needs no card.
"""

import functools

import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2
from tensorflow.python.framework import kernels

# These are rewritten before any kernel is looked for.
_LOWERED = {"If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"}
_PLUMBING = {"Placeholder", "PartitionedCall", "StatefulPartitionedCall", *_LOWERED}


def missing(graph, least_elements, compiled=False):
    """Returns a line for each op without a kernel that reads or makes a tensor of that size.

    A tensor counts by one example, and also if its size is unknown. Under XLA every op counts,
    since one without a kernel stops the compilation. Ops that are pinned to the CPU do not count.
    """
    device, found = "XLA_GPU_JIT" if compiled else "GPU", set()
    for op in (each for each in graph.get_operations() if "CPU" not in each.device):
        for body, is_compiled in _functions_of(op):
            found |= missing(body, least_elements, compiled or is_compiled)
        is_large = any(_is_large(each, least_elements) for each in (*op.inputs, *op.outputs))
        if (is_large or compiled) and op.type not in _PLUMBING and not _has_kernel(op, device):
            found.add(f"{op.type} of {op.inputs[0].dtype.name if op.inputs else ''} on {device}")
    return found


def op_types(graph, compiled=False):
    """Yields the type of every op, with whether XLA compiles it."""
    for op in graph.get_operations():
        yield op.type, compiled
        for body, is_compiled in _functions_of(op):
            yield from op_types(body, compiled or is_compiled)


def _functions_of(op):
    for attribute in op.node_def.attr.values():
        for name in filter(None, [each.name for each in (attribute.func, *attribute.list.func)]):
            function = op.graph._get_function(name) or op.graph.outer_graph._get_function(name)
            must_compile = function.cached_definition.attr.get("_XlaMustCompile")
            yield function.graph, bool(must_compile and must_compile.b)


def _is_large(tensor, least_elements):
    if not (tensor.dtype.is_numeric or tensor.dtype.is_bool) or not (tensor.shape.rank or 0) > 2:
        return False
    elements = tensor.shape[1:].num_elements()
    return elements is None or elements >= least_elements


def _has_kernel(op, device):
    def allows(constraint):
        value = op.node_def.attr.get(constraint.name) or _default(op, constraint.name)
        types = [value.type] if value.type else value.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in (device, "DEFAULT" if device == "GPU" else None)
        and not kernel.label
        and all(map(allows, kernel.constraint))
        for kernel in _kernels_of(op.type)
    )


def _default(op, name):
    defaults = (each.default_value for each in op.op_def.attr if each.name == name)
    return next(defaults, attr_value_pb2.AttrValue())


@functools.cache
def _kernels_of(op_type):
    _register_xla_kernels()
    return kernels.get_registered_kernels_for_op(op_type).kernel


@functools.cache
def _register_xla_kernels():
    tf.function(tf.square, jit_compile=True)(1.0)
