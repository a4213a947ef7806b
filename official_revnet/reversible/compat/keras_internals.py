"""Every private name of `tf_keras` and Keras 3 that the engine needs."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
import tf_keras
from keras.src.backend.common import global_state
from tf_keras.src.engine import base_layer_utils, keras_tensor
from tf_keras.src.mixed_precision import autocast_variable

# (owner, attribute) of the functions that `interception` wraps.
ADD_LOSS = ((tf_keras.layers.Layer, "add_loss"), (keras.layers.Layer, "add_loss"))

KerasTensor = keras_tensor.KerasTensor

_KERAS_3_SCOPES = ("current_call_ctx", "autocast_scope", "stateless_scope")


def capture_call_context() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Returns a scope that brings back what the enclosing Keras layers have set up.

    Layers inherit `training`, and variables their compute type, from the layer that calls them.
    A replay runs after that call has returned.
    """
    saved = _copy(_get_context())

    @contextlib.contextmanager
    def scope() -> Iterator[None]:
        previous = _get_context()
        _set_context(_copy(saved))
        try:
            yield
        finally:
            _set_context(previous)

    return scope


def calling_layers() -> list[Any]:
    """Returns the innermost `tf_keras` layer and the outermost Keras 3 layer being called."""
    context = _get_context()
    layers = (
        context["call_state"]["layer"],
        getattr(context["current_call_ctx"], "entry_layer", None),
    )
    return [layer for layer in layers if layer is not None]


def is_inferring_shapes() -> bool:
    """Says whether `tf_keras` is calling a layer only to learn its outputs' shapes and types.

    It does so in a graph that it then discards. A `tf.function` of such a name has a signature.
    """
    if tf.executing_eagerly():
        return False
    graph = tf.compat.v1.get_default_graph()
    is_scratch = getattr(graph, "name", "").endswith("_scratch_graph")
    return is_scratch and graph.structured_input_signature is None


def tf_variable(variable: Any) -> Any:
    """Returns the `tf.Variable` inside a Keras variable.

    While Keras 3 infers shapes there may be none.
    """
    if isinstance(variable, autocast_variable.AutoCastVariable):
        return variable._variable
    inner = variable._value if isinstance(variable, keras.Variable) else None
    return variable if inner is None else inner


def build_optimizer(optimizer: Any, variables: Sequence[tf.Variable]) -> None:
    """Makes the state of a `tf_keras` optimizer, of the legacy kind or the newer one."""
    if isinstance(optimizer, tf_keras.optimizers.legacy.Optimizer):
        with tf.name_scope(optimizer._name):
            optimizer._create_all_weights(variables)
    else:
        optimizer.build(variables)


def adopt(layer: keras.layers.Layer, variable: tf.Variable, trainable: bool, penalty: Any) -> None:
    """Makes an existing variable a weight of a Keras 3 layer, regularized by `penalty`."""
    variable = tf_variable(variable)
    name = variable.name.partition(":")[0].replace("/", "_")
    weight = keras.Variable("zeros", (), variable.dtype.name, trainable, name=name)
    weight._value, weight._shape, weight._ndim = (
        variable,
        tuple(variable.shape),
        variable.shape.rank,
    )
    weight.regularizer = penalty
    layer._track_variable(weight)


@contextlib.contextmanager
def outside_keras_3() -> Iterator[None]:
    """Hides the Keras 3 layers that are being called, and their scopes."""
    previous = _get_context()
    _set_context({**previous, **dict.fromkeys(_KERAS_3_SCOPES)})
    try:
        yield
    finally:
        _set_context(previous)


def has_stateless_values(weights: Sequence[keras.Variable]) -> bool:
    """Says whether a `stateless_call` has given other values for any of these weights."""
    scope = global_state.get_global_attribute("stateless_scope")
    return scope is not None and any(id(weight) in scope.state_mapping for weight in weights)


def get_mask(tensor: tf.Tensor) -> tf.Tensor | None:
    return getattr(tensor, "_keras_mask", None)


def with_mask(tensor: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Attaches a Keras mask, which any op on a tensor drops."""
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def keep_masks_of_outputs(layer: tf_keras.layers.Layer) -> None:
    """Makes Keras take the masks that the layer's `call` has set, and not call `compute_mask`."""
    layer._compute_output_and_mask_jointly = True


def stop_casting_inputs(layer: tf_keras.layers.Layer) -> None:
    """Does as `autocast=False`, for a layer that exists already."""
    layer._autocast = False


def _get_context() -> dict[str, Any]:
    call = base_layer_utils.call_context()
    return {
        "in_call": call.in_call,
        "call_state": call._state,
        "autocast_dtype": getattr(autocast_variable._autocast_dtype, "dtype", None),
        **{name: global_state.get_global_attribute(name) for name in _KERAS_3_SCOPES},
    }


def _set_context(context: dict[str, Any]) -> None:
    call = base_layer_utils.call_context()
    call.in_call, call._state = context["in_call"], context["call_state"]
    autocast_variable._autocast_dtype.dtype = context["autocast_dtype"]
    for name in _KERAS_3_SCOPES:
        global_state.set_global_attribute(name, context[name])


def _copy(context: dict[str, Any]) -> dict[str, Any]:
    """Copies the parts that later calls change in place."""
    stateless = copy.copy(context["stateless_scope"])
    if stateless is not None:
        stateless.state_mapping = dict(stateless.state_mapping)
    return {
        **context,
        # The enclosing layer's inputs are activations: do not keep them alive.
        "call_state": {**context["call_state"], "inputs": None},
        "current_call_ctx": copy.copy(context["current_call_ctx"]),
        "stateless_scope": stateless,
    }


def wrap_calls(layer: Any, wrapper: Callable[..., Any]) -> None:
    """Makes `layer(...)` run `wrapper`, with the layer's own call as a further first argument.

    Some layers override `__call__`, which only a class can replace.
    """
    stock = type(layer)

    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(functools.partial(stock.__call__, self), *args, **kwargs)

    layer.__class__ = type(stock.__name__, (stock,), {"__call__": wrapped})
