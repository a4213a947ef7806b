"""Every private TensorFlow name that the engine needs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python import pywrap_tfe
from tensorflow.python.distribute import values as distributed_values
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import ops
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
next_eager_id = ops.uid
optimization_barrier = xla.optimization_barrier
record_operation = record.record_operation
should_record_backprop = record.should_record_backprop
stop_recording = record.stop_recording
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
    """The graph being built, or None in eager mode."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def in_xla_context() -> bool:
    graph = current_graph()
    return graph is not None and control_flow_util.GraphOrParentsInXlaContext(graph)


def outside_branches(graph: tf.Graph | None) -> Iterator[tf.Graph | None]:
    """Yields `graph`, then each graph around it that is reached by leaving a `tf.cond` branch."""
    yield graph
    while isinstance(graph, cond_v2.util.CondBranchFuncGraph):
        graph = graph.outer_graph
        yield graph


def outside_control_flow(graph: tf.Graph | None) -> Iterator[tf.Graph | None]:
    """Like `outside_branches`, but leaves loop bodies too."""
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
    """Comparable with `next_eager_id()` or, for a symbolic tensor, with its graph's `version`."""
    return tensor._id if is_eager_tensor(tensor) else tensor.op._id


def variable_dtype(handle: tf.Tensor) -> tf.DType | None:
    """The type of the variable behind a resource handle. None for tables and other resources."""
    data = resource_variable_ops.get_eager_safe_handle_data(handle)
    if data is None or not data.is_set or len(data.shape_and_type) != 1:
        return None
    return tf.as_dtype(data.shape_and_type[0].dtype)


@contextlib.contextmanager
def op_callback(after_op: Callable[[str, Any, Any, tf.Graph | None], Any]) -> Iterator[None]:
    """Calls `after_op(type, inputs, outputs, graph)` for each op that this thread runs or builds.

    In a graph, what it returns replaces the outputs. Eager ops that miss the fast path are
    reported only while `interception` is on.
    """

    def callback(
        op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> Any:
        if threading.get_ident() == thread:  # Replica threads share one list of callbacks.
            outputs = after_op(tf.compat.as_str(op_type), inputs, outputs, graph)
        return list(outputs) if isinstance(outputs, tuple) else outputs

    thread = threading.get_ident()
    context.context().add_op_callback(callback)
    try:
        yield
    finally:
        context.context().remove_op_callback(callback)


def variable_scope_counts() -> dict[str, int]:
    """The live counters that make `tf.compat.v1` default names (dense, dense_1, ...) unique."""
    return variable_scope.get_variable_scope_store().variable_scopes_count
