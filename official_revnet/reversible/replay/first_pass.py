"""Finds out what a callable uses besides its arguments, and refuses what cannot be replayed."""

import collections
import contextlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import captures, interception, passes, state
from official_revnet.reversible.replay.lineage import Lineage

_UNREPEATABLE_OP = re.compile(
    r"Random(?!Dataset|IndexShuffle).*|Multinomial|(Parameterized)?TruncatedNormal"
    r"|.*CandidateSampler|SampleDistortedBoundingBox.*"
    r"|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*|IteratorGetNext.*"
)
_WRITING_OP = re.compile(
    r"Assign(Add|Sub)?VariableOp|Resource(Scatter|Apply|SparseApply|StridedSliceAssign).*"
    r"|Rng(ReadAnd)?Skip"
)
_HALF_PRECISION = (tf.float16, tf.bfloat16)
_contents_by_graph: weakref.WeakKeyDictionary[tf.Graph, tuple[set[str], bool]] = (
    weakref.WeakKeyDictionary()
)


class FirstPass(passes.Pass):
    """Watches the forward run of a callable. Its dictionaries are keyed by tensor `id`.

    Attributes:
      variables: The trainable variables that it read.
      handles: The handle of every variable that it used.
      closed_over: Each outside tensor that it used, followed by the tensors of enclosing graphs
        that this one stands for.
      earlier_values: The starting value of each variable that it wrote or that is not trainable.
      only_read: The keys of those that it did not write.
      reads: In a `tf.compat.v1` graph, the results of its reads of those variables.
      activations: In eager mode, the intermediate results that are still alive.
      in_half_precision: Whether any of its ops was.
    """

    def __init__(self, name: str, inputs: Sequence[tf.Tensor], lineage: Lineage | None) -> None:
        super().__init__(name, [], lineage)
        self.in_half_precision = False
        self.variables: list[tf.Variable] = []
        self.handles: dict[int, tf.Tensor] = {}
        self.closed_over: dict[int, list[tf.Tensor]] = {}
        self.earlier_values: dict[int, tf.Tensor] = {}
        self.only_read: list[int] = []
        self.reads: dict[int, list[tf.Tensor]] = collections.defaultdict(list)
        self.activations: weakref.WeakValueDictionary[int, tf.Tensor] = (
            weakref.WeakValueDictionary()
        )
        self._start = tf_internals.creation_mark()
        self._local_handles: dict[int, tf.Tensor] = {}
        self._input_ids = {id(tensor) for tensor in inputs}
        self._used: dict[int, tf.Tensor] = {}
        self._written: dict[int, tuple[tf.Tensor, str]] = {}
        self._in_v1_graph = not tf.compat.v1.executing_eagerly_outside_functions()
        self._resumed_tapes = False
        self._refusal: ValueError | None = None

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        with (
            interception.watching(self),
            tf.variable_creator_scope(self._create_variable),
            tf_internals.VariableWatcher() as watcher,
            tf_internals.op_callback(self.after_op),
        ):
            try:
                yield
            finally:
                if self._resumed_tapes:
                    tf_internals.forget_and_stop_recording(list(self.activations.values()))
            self.variables = list(watcher.watched_variables())
        self._sort_out_used_tensors()
        if self._refusal:
            raise self._refusal

    def may_have_changed(self, key: int) -> bool:
        """Says whether the variable behind one of `handles` may have been written since."""
        if self.graph is None or tf_internals.current_graph() is not self.graph:
            return True
        handle = self._local_handles.get(key)
        return handle is None or tf_internals.is_written_since(handle, self._start)

    def before_tape(self) -> None:
        """Lets tapes record again. They can only be stopped all at once, so the outer ones do too.

        They are made to forget it when it ends.
        """
        if self.graph is None and tf.executing_eagerly() and tf_internals.tapes_are_stopped():
            self._resumed_tapes = True
            tf_internals.resume_recording()

    def before_write(self, handle: tf.Tensor) -> None:
        handle = captures.origins(handle)[-1]
        if id(handle) not in self.earlier_values and self._is_watching():
            self.handles[id(handle)] = handle
            with self.graph.as_default() if self.graph else contextlib.nullcontext():
                self.earlier_values[id(handle)] = _read_unwatched(handle)

    def before_function(self, function: Any, inputs: Sequence[tf.Tensor]) -> None:
        if not self._is_watching():
            return
        op_types, has_half = _contents(function.graph)
        self.in_half_precision |= has_half
        for op_type in op_types:
            self._refuse_if_unrepeatable(op_type)
        # TensorFlow skips this while no tape is recording.
        for variable in function.graph.variables:
            tf_internals.variable_accessed(variable)
        if any(_WRITING_OP.fullmatch(op_type) for op_type in op_types):
            for handle in filter(captures.is_variable_handle, inputs):
                self.before_write(handle)
        if tf_internals.current_graph() is self.graph:
            self._note_inputs(inputs)

    def before_loss(self, layer: Any) -> None:
        if self._is_watching():
            raise ValueError(
                f"Layer {layer.name} adds a loss (add_loss or an activity_regularizer) inside "
                f"{self.name}, whose activations are not kept, so that loss would get no gradient. "
                "Move the layer outside, or return the term from a recompute_grad function and "
                "add it to the loss yourself. Weight regularizers are fine."
            )

    def _is_watching(self) -> bool:
        """Says whether the ops made now will run. Keras traces some only to infer shapes."""
        return self.graph in tf_internals.outside_control_flow(tf_internals.current_graph())

    def _create_variable(self, create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        # In `tf.Variable(tf.random.normal(...))` the draw is one that the replay will not make.
        value = kwargs.get("initial_value")
        if (
            isinstance(value, tf.Tensor)
            and self.memos
            and self.memos[-1].drawn_shape == value.shape
        ):
            self.memos.pop()
        with passes.paused([self]), tf.control_dependencies(None):
            # A reference variable has no handle to carry a gradient.
            return create(**{**kwargs, "use_resource": True})

    def after_op(self, op_type: str, inputs: Any, attrs: Any, outputs: Any, graph: Any) -> Any:
        # On a TPU, this op joins the replicas' handles into the one that all other ops use.
        if self.paused or not self._is_watching() or op_type == "TPUReplicatedInput":
            return outputs
        super().after_op(op_type, inputs, attrs, outputs, graph)
        self._refuse_if_unrepeatable(op_type)
        tensors = [
            each
            for each in (tf.nest.flatten(inputs) if graph else inputs)
            if isinstance(each, tf.Tensor)
        ]
        if self.lineage and any(tensor.dtype in _HALF_PRECISION for tensor in tensors):
            self.in_half_precision = True
        if _WRITING_OP.fullmatch(op_type):
            self._written[id(tensors[0])] = (tensors[0], op_type)
        if graph is not self.graph:
            return outputs
        if self._note_inputs(tensors) and self.graph is None:
            for output in outputs or ():
                if output.dtype.is_floating:
                    self.activations[id(output)] = output
        if self._in_v1_graph and op_type == "ReadVariableOp":
            self.reads[id(tensors[0])].append(outputs[0])
        return outputs

    def _note_inputs(self, tensors: Sequence[tf.Tensor]) -> bool:
        """Keeps the tensors that may come from outside.

        Returns whether any may carry a gradient.
        """
        carries_gradient = False
        for tensor in tensors:
            if id(tensor) in self._input_ids or id(tensor) in self.activations:
                carries_gradient = True
            elif tensor.dtype == tf.resource or (
                # A graph may capture an outside tensor only now, so there age does not tell.
                captures.is_differentiable(tensor.dtype) and (self.graph or self._is_older(tensor))
            ):
                self._used[id(tensor)] = tensor
                carries_gradient = True
        return carries_gradient

    def _is_older(self, tensor: tf.Tensor) -> bool:
        return tf_internals.creation_order(tensor) <= self._start

    def _sort_out_used_tensors(self) -> None:
        known = captures.Captures()
        for tensor in self._used.values():
            origins, is_local = known.origins(tensor), captures.graph_of(tensor) is self.graph
            if tensor.dtype == tf.resource:
                if captures.is_variable_handle(origins[-1]):
                    self.handles[id(origins[-1])] = origins[-1]
                    if is_local:
                        self._local_handles[id(origins[-1])] = tensor
            elif len(origins) > 1 or self._is_older(tensor) or not is_local:
                self.closed_over[id(tensor)] = origins
        for handle, op_type in self._written.values():
            if id(known.origins(handle)[-1]) not in self.earlier_values:
                self._refuse(
                    f"{self.name} changes a variable through {op_type}, which its replay cannot "
                    "undo. Use the variable's assign, assign_add or scatter_update method."
                )
        trainable = {id(each) for weight in self.variables for each in captures.handles_of(weight)}
        for key, handle in self.handles.items():
            if key not in trainable and key not in self.earlier_values:
                self.earlier_values[key] = _read_unwatched(handle)
                self.only_read.append(key)
        self.reads = {key: self.reads[key] for key in self.earlier_values}
        self._used.clear()
        self._written.clear()

    def _refuse_if_unrepeatable(self, op_type: str) -> None:
        if _UNREPEATABLE_OP.fullmatch(op_type):
            self._refuse(
                f"{self.name} uses {op_type}, whose randomness cannot be replayed, so its gradient "
                "would be wrong. Use a tf.random.Generator, or a tf.random.stateless_* op with a "
                "seed made outside. (Keras layers and tf.random.uniform, normal and "
                "truncated_normal work too, but not inside a nested tf.function or graph loop.)"
            )

    def _refuse(self, message: str) -> None:
        # Raised later: an error in an op callback gets lost or rewritten.
        self._refusal = self._refusal or ValueError(message)


def _read_unwatched(handle: tf.Tensor) -> tf.Tensor:
    with passes.paused(passes.active()):
        return state.read(handle)


def _contents(graph: tf.Graph) -> tuple[set[str], bool]:
    """Returns the op types in a function and its callees, and whether any is in half precision."""
    if graph not in _contents_by_graph:
        definition = graph.as_graph_def()
        bodies = [definition.node, *(each.node_def for each in definition.library.function)]
        nodes = [node for body in bodies for node in body]
        types = {value.type for node in nodes for value in node.attr.values()}
        has_half = any(dtype.as_datatype_enum in types for dtype in _HALF_PRECISION)
        _contents_by_graph[graph] = {node.op for node in nodes}, has_half
    return _contents_by_graph[graph]
