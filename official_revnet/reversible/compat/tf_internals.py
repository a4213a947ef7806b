"""Every private TensorFlow name that this package needs."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python import pywrap_tfe
from tensorflow.python.client import device_lib
from tensorflow.python.distribute import distribute_lib, tpu_values
from tensorflow.python.distribute import values as distributed_values
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import auto_control_deps_utils, config, ops
from tensorflow.python.ops import (
    cond_v2,
    control_flow_util,
    gen_random_ops,
    gen_resource_variable_ops,
    gen_state_ops,
    gen_stateful_random_ops,
    resource_variable_ops,
    variable_scope,
    while_v2,
)
from tensorflow.python.saved_model import save_context
from tensorflow.python.util import _pywrap_util_port

Function = TypeVar("Function", bound=Callable[..., Any])

# (owner, attribute) of the functions that `interception` wraps.
RANDOM_UNIFORM = (gen_random_ops, "random_uniform")
RANDOM_INTEGER = (gen_random_ops, "random_uniform_int")
RANDOM_NORMAL = (gen_random_ops, "random_standard_normal")
RANDOM_TRUNCATED_NORMAL = (gen_random_ops, "truncated_normal")
GENERATOR_STEP = (gen_stateful_random_ops, "rng_read_and_skip")
MIRRORED_WRITE = (distributed_values, "_on_write_update_replica")
EAGER_OP = (pywrap_tfe, "TFE_Py_FastPathExecute")
SLOW_EAGER_OP = (execute, "execute")
FUNCTION_CALL = (concrete_function.ConcreteFunction, "_call_flat")
VALUE_READ = (ops._EagerTensorBase, "_numpy")
TAPE_START = (tf.GradientTape, "_push_tape")
ACCUMULATOR_START = (tf.autodiff.ForwardAccumulator, "_push_accumulator")
ACROSS_REPLICAS = (
    (distribute_lib.ReplicaContextBase, "all_reduce"),
    (distribute_lib.ReplicaContextBase, "merge_call"),
    (distribute_lib.ReplicaContext, "all_gather"),
)
VARIABLE_WRITES = (
    *((gen_resource_variable_ops, f"assign{kind}_variable_op") for kind in ("", "_add", "_sub")),
    *(
        (owner, f"resource_scatter_{prefix}{kind}")
        for owner, prefix in ((gen_resource_variable_ops, ""), (gen_state_ops, "nd_"))
        for kind in ("update", "add", "sub", "min", "max")
    ),
)

ResourceVariable = resource_variable_ops.ResourceVariable
VariableWatcher = record.VariableWatcher
could_possibly_record = record.could_possibly_record
execute_with_callbacks = execute.execute_with_callbacks
in_save_context = save_context.in_save_context
disable_op_determinism = config.disable_op_determinism
is_op_determinism_enabled = config.is_op_determinism_enabled
list_local_devices = device_lib.list_local_devices
optimization_barrier = xla.optimization_barrier
record_operation = record.record_operation
resume_recording = pywrap_tfe.TFE_Py_TapeSetRestartOnThread
should_record_backprop = record.should_record_backprop
stop_recording = record.stop_recording
tapes_are_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped
uses_onednn = _pywrap_util_port.IsMklEnabled
variable_accessed = resource_variable_ops.variable_accessed


def unconverted(function: Function) -> Function:
    """Keeps AutoGraph out of `function`.

    Unlike `do_not_convert`, this leaves AutoGraph on for the users' code that it calls.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def with_current_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, converted by AutoGraph if the code now running is."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx(), convert_by_default=False)


def current_graph() -> tf.Graph | None:
    """Returns the graph being built, or None in eager mode."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def run_after(op: tf.Operation, others: Sequence[tf.Operation]) -> None:
    """Adds control dependencies to an op that exists already."""
    op._add_control_inputs(others)


def replace_uses(old: tf.Tensor, new: tf.Tensor) -> None:
    """Makes the ops that read `old` read `new`."""
    for op in old.consumers():
        for index, tensor in enumerate(list(op.inputs)):
            if tensor is old:
                op._update_input(index, new)


def in_xla_context() -> bool:
    graph = current_graph()
    return graph is not None and control_flow_util.GraphOrParentsInXlaContext(graph)


def keeps_writes_in_order() -> bool:
    """Says whether variable ops run in order.

    They do not in v1, nor in a taped function's backward graph.
    """
    graph = current_graph()
    return graph is None or list(outside_control_flow(graph))[-1]._add_control_dependencies  # type: ignore[union-attr]


def outside_branches(graph: tf.Graph | None) -> Iterator[tf.Graph | None]:
    """Yields `graph`, then each graph around it that is reached by leaving a `tf.cond` branch."""
    yield graph
    while isinstance(graph, cond_v2.util.CondBranchFuncGraph):
        graph = graph.outer_graph
        yield graph


def outside_control_flow(graph: tf.Graph | None) -> Iterator[tf.Graph | None]:
    """Yields `graph`, then each graph around it that is reached by leaving a branch or a loop."""
    yield graph
    while graph is not None and getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
        yield graph


@contextlib.contextmanager
def capturing_like_a_function() -> Iterator[None]:
    """Lets the gradient of a `tf.while_loop` or `tf.cond` use variables and be recorded by a tape.

    Its graph expects only tensors of the forward graph: it cannot capture an eager tensor, and it
    does not tell tapes of a capture that it has made before.
    """
    graph: Any = current_graph()
    if not isinstance(graph, while_v2._WhileBodyGradFuncGraph | cond_v2._CondGradFuncGraph):
        yield
        return
    original = graph.capture
    host: Any = list(outside_control_flow(graph))[-1]

    def capture(tensor: tf.Tensor, name: str | None = None, shape: Any = None) -> tf.Tensor:
        with host.as_default():
            symbolic = host.capture(tensor) if is_eager_tensor(tensor) else tensor
        captured = original(symbolic, name, shape)
        if captured is not tensor:
            record_operation("captured_value", [captured], [tensor], lambda grad: [grad])
        return captured

    graph.capture = capture
    try:
        yield
    finally:
        graph.capture = original


def is_eager_tensor(value: object) -> bool:
    return isinstance(value, ops.EagerTensor)


def creation_order(tensor: tf.Tensor) -> int:
    """Rises with each tensor made in eager mode, or with each op made in one graph."""
    return tensor._id if is_eager_tensor(tensor) else tensor.op._id


def creation_mark() -> int:
    """Returns a `creation_order` that parts what exists here from what is made later."""
    return ops.uid() if tf.executing_eagerly() else tf.no_op("mark")._id


def is_written_since(handle: tf.Tensor, mark: int) -> bool:
    """Says whether an op that was made after `creation_mark` may write the variable."""
    later = (op for op in handle.consumers() if op._id > mark)
    return any(
        handle in auto_control_deps_utils.get_read_write_resource_inputs(op)[1] for op in later
    )


def forget_and_stop_recording(tensors: Sequence[tf.Tensor]) -> None:
    """Has the open tapes drop the eager ops that made `tensors`, as they do when one is freed."""
    for tensor in tensors:
        pywrap_tfe.TFE_Py_TapeSetDeleteTrace(tensor._id)
    pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def bodies_of(op: tf.Operation) -> list[tf.Graph]:
    """Returns the graphs of a `tf.cond` or `tf.while_loop`."""
    names = ("_true_graph", "_false_graph", "_cond_graph", "_body_graph")
    return [getattr(op, name) for name in names if hasattr(op, name)]


def wraps_control_flow(graph: tf.Graph) -> bool:
    """Says whether this is the function that a persistent tape puts around a branch or loop."""
    return "cflow_gradient_wrapper" in graph.name


def own_outputs(graph: tf.Graph) -> list[tf.Tensor]:
    """Returns a function's outputs, without those that were added for its gradient."""
    leaves = tf.nest.flatten(graph.structured_outputs, expand_composites=True)
    return graph.outputs[: sum(leaf is not None for leaf in leaves)]


def is_on_tpu(variable: tf.Variable) -> bool:
    return isinstance(variable, tpu_values.TPUVariableMixin)


def variable_dtype(handle: tf.Tensor) -> tf.DType | None:
    """Returns the type of the variable behind a resource handle.

    None for tables and other resources.
    """
    data = resource_variable_ops.get_eager_safe_handle_data(handle)
    if data is None or not data.is_set or len(data.shape_and_type) != 1:
        return None
    return tf.as_dtype(data.shape_and_type[0].dtype)


@contextlib.contextmanager
def op_callback(after_op: Callable[[str, Any, Any, Any, tf.Graph | None], Any]) -> Iterator[None]:
    """Calls `after_op(type, inputs, attrs, outputs, graph)` for each op of this thread.

    In a graph, what it returns replaces the outputs. Eager ops that miss the fast path are
    reported only while `interception` is on.
    """

    def callback(
        op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> Any:
        if threading.get_ident() == thread:  # Replica threads share one list of callbacks.
            outputs = after_op(tf.compat.as_str(op_type), inputs, attrs, outputs, graph)
        return list(outputs) if isinstance(outputs, tuple) else outputs

    thread = threading.get_ident()
    context.context().add_op_callback(callback)
    try:
        yield
    finally:
        context.context().remove_op_callback(callback)


def variable_scope_counts() -> dict[str, int]:
    """Returns the live counters that make `tf.compat.v1` names (dense, dense_1, ...) unique."""
    return variable_scope.get_variable_scope_store().variable_scopes_count
