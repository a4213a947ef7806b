"""Treats functions, modules and the layers of either Keras alike."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import tf_keras

from official_revnet.reversible import tf_internals

KERAS_LAYERS = (tf_keras.layers.Layer, keras.layers.Layer)


def takes(function: Callable[..., Any], argument: str) -> bool:
    """Whether `function` has a parameter of that name."""
    try:
        signature = inspect.signature(
            function.call if isinstance(function, KERAS_LAYERS) else function
        )
    except (TypeError, ValueError):
        return False
    return argument in signature.parameters


def bind(function: Callable[..., Any], training: Any) -> Callable[..., Any]:
    """Returns `function` with `training` passed, if that is set and `function` has a use for it."""
    # Layers hand `training` down to their sublayers even if their own `call` lacks it.
    wanted = isinstance(function, KERAS_LAYERS) or takes(function, "training")
    keywords = {"training": training} if wanted and training is not None else {}
    if not isinstance(function, KERAS_LAYERS):
        function = tf_internals.with_current_autograph(function)
    return tf_internals.unconverted(lambda *args: function(*args, **keywords))


def serialize(function: Callable[..., Any]) -> dict[str, Any]:
    """Describes a layer or registered function for `get_config`."""
    library = keras if isinstance(function, keras.layers.Layer) else tf_keras
    return {"library": library.__name__, "object": library.utils.serialize_keras_object(function)}


def deserialize(config: dict[str, Any]) -> Callable[..., Any]:
    library = keras if config["library"] == keras.__name__ else tf_keras
    return library.utils.deserialize_keras_object(config["object"])
