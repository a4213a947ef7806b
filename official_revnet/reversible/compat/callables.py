"""Treats functions, modules and the layers of either Keras alike."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from official_revnet.reversible.compat import tf_internals

KERAS_LAYERS = (tf_keras.layers.Layer, keras.layers.Layer)


def takes(function: Callable[..., Any], argument: str) -> bool:
    """Says whether `function` has a parameter of that name."""
    return argument in _parameters(function)


def positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = _parameters(function).values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        target = function.call if isinstance(function, KERAS_LAYERS) else function
        return inspect.signature(target).parameters
    except (TypeError, ValueError):  # Some built-ins have no signature.
        return {}


def is_stateful(function: object) -> bool:
    """Says whether `function` is an object that owns its variables."""
    return isinstance(function, tf.Module | keras.layers.Layer)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Converts a function with AutoGraph. Layers do that for themselves."""
    if isinstance(function, KERAS_LAYERS):
        return function
    return tf_internals.with_current_autograph(function)


def bind(function: Callable[..., Any], training: Any, *extra: Any) -> Callable[..., Any]:
    """Returns `function` with `extra` arguments last, and `training` if it has a use for that."""
    # Layers hand `training` down to their sublayers even if their own `call` lacks it.
    wanted = isinstance(function, KERAS_LAYERS) or takes(function, "training")
    keywords = {"training": training} if wanted and training is not None else {}
    converted = with_autograph(function)
    return tf_internals.unconverted(lambda *args: converted(*args, *extra, **keywords))


def serialize(function: Callable[..., Any]) -> dict[str, Any]:
    """Describes a layer or registered function for `get_config`."""
    library = keras if isinstance(function, keras.layers.Layer) else tf_keras
    return {"library": library.__name__, "object": library.utils.serialize_keras_object(function)}


def deserialize(config: dict[str, Any]) -> Callable[..., Any]:
    library = keras if config["library"] == keras.__name__ else tf_keras
    return library.utils.deserialize_keras_object(config["object"])


def describe(function: object) -> str:
    """Returns a callable's name, for messages."""
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__
