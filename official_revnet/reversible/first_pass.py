"""Finds out what a callable uses besides its arguments, and refuses what cannot be replayed."""

import collections
import contextlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible import interception, passes, state, tf_internals

_UNREPEATABLE_OP = re.compile(
    r"Random(?!Dataset|IndexShuffle).*|Multinomial|(Parameterized)?TruncatedNormal"
    r"|.*CandidateSampler|SampleDistortedBoundingBox.*"
    r"|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*|IteratorGetNext.*"
)
_WRITING_OP = re.compile(
    r"Assign(Add|Sub)?VariableOp|Resource(Scatter|Apply|SparseApply|StridedSliceAssign).*"
    r"|Rng(ReadAnd)?Skip"
)
_op_types_by_graph: weakref.WeakKeyDictionary[tf.Graph, set[str]] = weakref.WeakKeyDictionary()


def is_differentiable(dtype: tf.DType | None) -> bool:
    return dtype is not None and (dtype.is_floating or dtype.is_complex or dtype == tf.variant)


class FirstPass(passes.Pass):
    """Watches the forward run of a callable. Its dictionaries are keyed by tensor `id`.

    Attributes:
      variables: The trainable variables that it read.
      handles: The handle of every variable that it used.
      closed_over: Each outside tensor that it used, followed by the tensors of enclosing graphs
        that this one stands for.
      earlier_values: The starting value of each variable that it wrote or that is not trainable.
      reads: In a `tf.compat.v1` graph, the results of its reads of those variables.
      activations: In eager mode, the intermediate results that are still alive.
    """

    def __init__(self, name: str, inputs: Sequence[tf.Tensor]) -> None:
        super().__init__(name, memos=[])
        self.variables: list[tf.Variable] = []
        self.handles: dict[int, tf.Tensor] = {}
        self.closed_over: dict[int, list[tf.Tensor]] = {}
        self.earlier_values: dict[int, tf.Tensor] = {}
        self.reads: dict[int, list[tf.Tensor]] = collections.defaultdict(list)
        self.activations: weakref.WeakValueDictionary[int, tf.Tensor] = (
            weakref.WeakValueDictionary()
        )
        self._start = tf_internals.next_eager_id() if self.graph is None else self.graph.version
        self._input_ids = {id(tensor) for tensor in inputs}
        self._used: dict[int, tf.Tensor] = {}
        self._written: dict[int, tuple[tf.Tensor, str]] = {}
        self._in_v1_graph = not tf.compat.v1.executing_eagerly_outside_functions()
        self._next_op_reads_variable = False
        self._refusal: ValueError | None = None

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        with (
            interception.watching(self),
            tf.variable_creator_scope(self._create_variable),
            tf_internals.VariableWatcher() as watcher,
            tf_internals.op_callback(self._after_op),
        ):
            yield
            self.variables = list(watcher.watched_variables())
        self._sort_out_used_tensors()
        if self._refusal:
            raise self._refusal

    def before_read(self, handle: tf.Tensor) -> None:
        if self.graph is None:
            self._next_op_reads_variable = self._note_inputs([handle])

    def before_write(self, handle: tf.Tensor) -> None:
        handle = _origins(handle)[-1]
        if id(handle) not in self.earlier_values and self._is_watching():
            self.handles[id(handle)] = handle
            with self.graph.as_default() if self.graph else contextlib.nullcontext():
                self.earlier_values[id(handle)] = _read_unwatched(handle)

    def before_function(self, function: Any, inputs: Sequence[tf.Tensor]) -> None:
        if not self._is_watching():
            return
        op_types = _op_types(function.graph)
        for op_type in op_types:
            self._refuse_if_unrepeatable(op_type)
        # TensorFlow skips this while no tape is recording.
        for variable in function.graph.variables:
            tf_internals.variable_accessed(variable)
        if any(_WRITING_OP.fullmatch(op_type) for op_type in op_types):
            for handle in filter(_is_variable_handle, inputs):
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
        """False while a graph is traced that may never run, as Keras does to infer shapes."""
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

    def _after_op(self, op_type: str, inputs: Any, outputs: Any, graph: tf.Graph | None) -> Any:
        if self.paused or not self._is_watching():
            return outputs
        self._refuse_if_unrepeatable(op_type)
        tensors = [each for each in tf.nest.flatten(inputs) if isinstance(each, tf.Tensor)]
        if _WRITING_OP.fullmatch(op_type):
            self._written[id(tensors[0])] = (tensors[0], op_type)
        if graph is not self.graph:
            return outputs
        carries_gradient = self._note_inputs(tensors) or self._next_op_reads_variable
        self._next_op_reads_variable = False
        if carries_gradient and self.graph is None:
            for output in outputs or ():
                if output.dtype.is_floating:
                    self.activations[id(output)] = output
        if self._in_v1_graph and op_type == "ReadVariableOp":
            self.reads[id(tensors[0])].append(outputs[0])
        return outputs

    def _note_inputs(self, tensors: Sequence[tf.Tensor]) -> bool:
        """Keeps those that may come from outside. Returns whether any may carry a gradient."""
        carries_gradient = False
        for tensor in tensors:
            if id(tensor) in self._input_ids or id(tensor) in self.activations:
                carries_gradient = True
            elif tensor.dtype == tf.resource or (
                # A graph may capture an outside tensor only now, so there age does not tell.
                is_differentiable(tensor.dtype) and (self.graph or self._is_older(tensor))
            ):
                self._used[id(tensor)] = tensor
                carries_gradient = True
        return carries_gradient

    def _is_older(self, tensor: tf.Tensor) -> bool:
        return tf_internals.creation_order(tensor) <= self._start

    def _sort_out_used_tensors(self) -> None:
        captures = _Captures()
        for tensor in self._used.values():
            origins = captures.origins(tensor)
            if tensor.dtype == tf.resource:
                if _is_variable_handle(origins[-1]):
                    self.handles[id(origins[-1])] = origins[-1]
            elif len(origins) > 1 or self._is_older(tensor) or self._is_foreign(tensor):
                self.closed_over[id(tensor)] = origins
        for handle, op_type in self._written.values():
            if id(captures.origins(handle)[-1]) not in self.earlier_values:
                self._refuse(
                    f"{self.name} changes a variable through {op_type}, which its replay cannot "
                    "undo. Use the variable's assign, assign_add or scatter_update method."
                )
        trainable = {id(handle) for variable in self.variables for handle in handles_of(variable)}
        for key, handle in self.handles.items():
            if key not in trainable and key not in self.earlier_values:
                self.earlier_values[key] = _read_unwatched(handle)
        self.reads = {key: self.reads[key] for key in self.earlier_values}
        self._used.clear()
        self._written.clear()

    def _is_foreign(self, tensor: tf.Tensor) -> bool:
        """True of what a graph has yet to capture."""
        return (None if tf_internals.is_eager_tensor(tensor) else tensor.graph) is not self.graph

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


class _Captures:
    """Follows captured tensors to the graphs that they came from."""

    def __init__(self) -> None:
        self._by_graph: dict[tf.Graph, dict[int, tf.Tensor]] = {}

    def origins(self, tensor: tf.Tensor) -> list[tf.Tensor]:
        if tf_internals.is_eager_tensor(tensor):
            return [tensor]
        if tensor.graph not in self._by_graph:
            pairs = getattr(tensor.graph, "captures", ())
            self._by_graph[tensor.graph] = {id(inner): outer for outer, inner in pairs}
        outer = self._by_graph[tensor.graph].get(id(tensor))
        return [tensor] if outer is None else [tensor, *self.origins(outer)]


def handles_of(variable: tf.Variable) -> list[tf.Tensor]:
    """One handle, or one per replica."""
    return [part.handle for part in getattr(variable, "values", [variable])]


def _origins(tensor: tf.Tensor) -> list[tf.Tensor]:
    return _Captures().origins(tensor)


def _is_variable_handle(tensor: tf.Tensor) -> bool:
    return tensor.dtype == tf.resource and tf_internals.variable_dtype(tensor) is not None


def _read_unwatched(handle: tf.Tensor) -> tf.Tensor:
    with passes.paused(passes.active()):
        return state.read(handle)


def _op_types(graph: tf.Graph) -> set[str]:
    """The types of the ops in a function and in all that it calls."""
    if graph not in _op_types_by_graph:
        definition = graph.as_graph_def()
        bodies = [definition.node, *(each.node_def for each in definition.library.function)]
        _op_types_by_graph[graph] = {node.op for body in bodies for node in body}
    return _op_types_by_graph[graph]
