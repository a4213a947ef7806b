"""Guards against mixing `tf_keras` and Keras 3 (`tf.keras`): neither trains the other's layers."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from official_revnet.reversible.compat import callables, keras_internals, tf_internals

_NAMES = {tf_keras: "tf_keras", keras: "Keras 3 (tf.keras)"}


class Guarded:
    """A first base class for layers, which refuses calls from a model of the other Keras."""

    @tf_internals.unconverted
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_other_keras_inputs(self, (args, kwargs))
        refuse_untracked([self])  # Before a layer inside it does, under a name that says less.
        outputs = super().__call__(*args, **kwargs)  # type: ignore[misc]
        refuse_untracked([self])  # It may have made its weights only now.
        return outputs


def library_of(value: object) -> ModuleType | None:
    """Returns the Keras that a layer or a symbolic tensor belongs to."""
    if isinstance(value, keras.layers.Layer | keras.KerasTensor):
        return keras
    if isinstance(value, tf_keras.layers.Layer | keras_internals.KerasTensor):
        return tf_keras
    return None


def is_symbolic(values: Any) -> bool:
    """Says whether a nest holds a tensor of a functional model under construction."""
    kinds = (keras.KerasTensor, keras_internals.KerasTensor)
    return any(isinstance(value, kinds) for value in tf.nest.flatten(values))


def refuse_other_keras(functions: Sequence[Any], library: ModuleType, owner: str) -> None:
    """Refuses the callables whose weights a layer of `library` would not list as its own."""
    for function in functions:
        if _is_of_other_keras(function, library):
            raise _mixed(function, library, owner)


@tf_internals.unconverted
def refuse_other_keras_inputs(layer: Any, inputs: Any) -> None:
    for value in tf.nest.flatten(inputs):
        if (library := library_of(value)) and is_symbolic(value):
            refuse_other_keras([layer], library, "the model being built")


def refuse_untracked(functions: Sequence[Any]) -> None:
    """Refuses callables, now built, whose weights the Keras layer that calls them has missed."""
    for caller in keras_internals.calling_layers():
        library = library_of(caller)
        assert library
        for function in functions:
            if _is_of_other_keras(function, library) and not _tracks(caller, function):
                raise _mixed(function, library, f"the layer {caller.name}")


def _is_of_other_keras(function: object, library: ModuleType) -> bool:
    if isinstance(function, keras.layers.Layer):
        return library is not keras
    # tf_keras tracks any tf.Module, and its layers are modules.
    return isinstance(function, tf.Module) and library is keras


def _tracks(caller: Any, function: Any) -> bool:
    def ids(variables: Sequence[Any]) -> set[int]:
        return {id(keras_internals.tf_variable(variable)) for variable in variables}

    return ids(function.trainable_variables) <= ids(caller.variables)


def _mixed(function: object, library: ModuleType, owner: str) -> TypeError:
    own = library_of(function)
    kind = f"a {_NAMES[own]} layer" if own else "a tf.Module"
    return TypeError(
        f"{callables.describe(function)} is {kind}, but {owner} belongs to {_NAMES[library]}, "
        f"which would never train or save its weights. Build the model and every F and G from "
        f"{_NAMES[library]} layers. (The backbone is official_revnet.keras3.RevNet in Keras 3, and "
        "official_revnet.RevNet in tf_keras. A RevBlock belongs to the Keras of its F and G, and "
        "to tf_keras if they are not layers.)"
    )
