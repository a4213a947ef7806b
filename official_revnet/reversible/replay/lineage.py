"""Describes how one run of a callable computed its results: which ops, on which values.

`comparison` lays the descriptions of a first pass and its replay side by side. They are read
backwards from the results, so work that no result depends on, such as building a layer, is left
out. In eager mode each op is noted as it runs. A graph is its own record, and is read on demand.
"""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import captures

# The kinds of step that are not an op.
ARGUMENT, CONSTANT, OUTSIDE, MEMO = "an argument", "a constant", "an outside tensor", "a kept value"
# Output n is input n. The engine adds these, and not the same ones to both passes.
_COPIES = {"Identity", "IdentityN", "XlaOptimizationBarrier", "EnsureShape"}
# These name one use of an op, and say nothing of what it computes.
_LABELS = {"token", "frame_name", "shared_name", "container"}

Source: TypeAlias = "Step | tf.Tensor"


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """How one tensor came to be.

    Attributes:
      kind: The type of an op, or one of the constants above.
      detail: What else must agree: an op's attributes, a constant's digest, an argument's number.
      inputs: Steps, or tensors of a graph that `Lineage.step_of` has yet to be asked about.
      bodies: The graphs that the op calls.
      tensor: The tensor itself, unless that would keep an eager activation alive.
    """

    kind: str
    dtype: tf.DType
    detail: Any = None
    inputs: Sequence[Source] = ()
    bodies: Sequence[tf.Graph] = ()
    tensor: tf.Tensor | None = None


class Lineage:
    """The steps of one run. Make it just before the run starts.

    Attributes:
      results: The run's outputs.
      read_values: Whether an eager run handed a computed number to Python, as `.numpy()` does.
      knows_pass: Whether the callable was told which pass it is in, and so may run other ops.
    """

    def __init__(self, arguments: Sequence[tf.Tensor], body: tf.Graph | None = None) -> None:
        """Starts on a run. With `body`, it describes the whole of that finished graph instead."""
        self.graph = body or tf_internals.current_graph()
        self.results: list[Source] = []
        self.read_values = self.knows_pass = False
        self.is_body = body is not None
        self._start = 0 if body else tf_internals.creation_mark()
        self._functions: list[Any] = []
        self._steps = {
            _key(tensor): Step(ARGUMENT, tensor.dtype, index)
            for index, tensor in enumerate(arguments)
        }

    def note_eager_op(self, op_type: str, inputs: Any, attrs: Any, outputs: Any) -> None:
        sources = [self.step_of(each) for each in inputs if isinstance(each, tf.Tensor)]
        pairs = zip(attrs[::2], attrs[1::2], strict=True) if attrs else ()
        settings = [pair for pair in pairs if pair[0] not in _LABELS and not callable(pair[1])]
        for index, output in enumerate(outputs or ()):
            if op_type in _COPIES:
                self._steps[_key(output)] = self.step_of(sources[index])
            elif not captures.is_variable_handle(output):
                self._steps[_key(output)] = Step(op_type, output.dtype, (index, settings), sources)

    def note_call(self, kind: str, inputs: Any, outputs: Any, function: Any = None) -> None:
        """Makes one step of a `tf.function` or an all-reduce, whose own ops vary between calls."""
        sources, bodies = self._sources(inputs), [function.graph] if function else []
        self._functions.append(function)  # A function takes its graph apart when it is freed.
        for index, output in enumerate(_tensors(outputs)):
            step = Step(kind, output.dtype, index, sources, bodies)
            if function and tf_internals.wraps_control_flow(function.graph):
                step = _unwrapped(function.graph, index, sources)
            kept = None if tf_internals.is_eager_tensor(output) else output
            self._steps[_key(output)] = dataclasses.replace(step, tensor=kept)

    def note_memo(self, kind: str, value: Any) -> None:
        """Marks tensors that the first pass computes and the replay is handed."""
        for tensor in _tensors(value):
            self._steps[_key(tensor)] = Step(MEMO, tensor.dtype, kind)

    def note_value_read(self, tensor: tf.Tensor) -> None:
        step = self.known_step(tensor)
        if step and step.kind not in (CONSTANT, OUTSIDE) and tensor.dtype.is_floating:
            self.read_values = True

    def note_results(self, outputs: Sequence[tf.Tensor]) -> None:
        self.results = self._sources(outputs)

    def known_step(self, tensor: tf.Tensor) -> Step | None:
        return self._steps.get(_key(tensor))

    def step_of(self, source: Source) -> Step:
        if isinstance(source, Step):
            return source
        if _key(source) not in self._steps:
            self._steps[_key(source)] = self._explain(source)
        return self._steps[_key(source)]

    def _sources(self, values: Any) -> list[Source]:
        return [
            self.step_of(tensor) if tf_internals.is_eager_tensor(tensor) else tensor
            for tensor in _tensors(values)
        ]

    def _explain(self, tensor: tf.Tensor) -> Step:
        if self._is_outside(tensor):
            return Step(OUTSIDE, tensor.dtype, tensor=tensor)
        if tf_internals.is_eager_tensor(tensor):
            return Step(CONSTANT, tensor.dtype, digest(tensor))
        op = tensor.op
        if op.type == "Const":
            return Step(CONSTANT, tensor.dtype, digest(tensor), tensor=tensor)
        if op.type in _COPIES:
            return self.step_of(op.inputs[tensor.value_index])
        detail = (tensor.value_index, _settings_of(op))
        return Step(op.type, tensor.dtype, detail, op.inputs, tf_internals.bodies_of(op), tensor)

    def _is_outside(self, tensor: tf.Tensor) -> bool:
        if self.is_body:
            return False
        if captures.is_variable_handle(tensor) or captures.graph_of(tensor) is not self.graph:
            return True
        is_captured = self.graph and tensor.op.type in ("Placeholder", "Const")
        if is_captured and len(captures.origins(tensor)) > 1:
            return True
        return tf_internals.creation_order(tensor) <= self._start


def digest(tensor: tf.Tensor) -> Any:
    """Stands for every element of a tensor whose value is known now. Otherwise None."""
    value = None if tensor.dtype in (tf.resource, tf.variant) else tf.get_static_value(tensor)
    if value is None:
        return None
    array = np.asarray(value)
    return array.shape, array.tolist() if tensor.dtype == tf.string else zlib.crc32(array.tobytes())


def _unwrapped(graph: tf.Graph, index: int, sources: Sequence[Source]) -> Step:
    """Describes an output of the one op in `graph`, as if it had had the function's inputs."""
    inside = Lineage(graph.inputs, graph)
    step = inside.step_of(graph.outputs[index])
    inputs = map(inside.step_of, step.inputs)
    return dataclasses.replace(
        step, inputs=[sources[each.detail] if each.kind == ARGUMENT else each for each in inputs]
    )


def _settings_of(op: tf.Operation) -> list[tuple[str, Any]]:
    attrs = op.node_def.attr
    if any(value.HasField("func") or value.list.func for value in attrs.values()):
        return []  # They name the functions and list their outputs, to which a tape adds.
    names = (name for name in attrs if not name.startswith("_") and name not in _LABELS)
    return [(name, attrs[name].SerializeToString()) for name in sorted(names)]


def _tensors(values: Any) -> list[tf.Tensor]:
    leaves = tf.nest.flatten(values, expand_composites=True)
    return [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]


def _key(tensor: tf.Tensor) -> int:
    """Identifies a tensor. Python reuses the `id` of an eager one that has been freed."""
    is_eager = tf_internals.is_eager_tensor(tensor)
    return -tf_internals.creation_order(tensor) if is_eager else id(tensor)
