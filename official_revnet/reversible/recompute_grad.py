"""`recompute_grad`: trades a second run of a callable for the memory of its activations."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from official_revnet.reversible import recompute
from official_revnet.reversible.compat import (
    callables,
    keras_internals,
    keras_versions,
    tf_internals,
)
from official_revnet.reversible.replay import mutations, nests, passes


@dataclasses.dataclass(frozen=True)
class _Ordering:
    use_data_dep: bool
    tupleize_grads: bool


def recompute_grad(
    fn: Callable[..., Any] | None = None,
    *,
    use_data_dep: bool = False,
    tupleize_grads: bool = False,
) -> Any:
    """Returns `fn`, changed to keep only its arguments and to run again in the backward pass.

    Use it as a decorator, with or without arguments, or call it on a layer, model or module. Those
    come back inside a layer or module of their own kind, so that their weights stay tracked.

    Args:
      fn: Takes and returns anything. If it has a parameter `is_recomputing`, that is False in the
        forward pass and True in the replay.
      use_data_dep: Makes the replay wait for the incoming gradient through a data dependency as
        well as a control dependency, for runtimes that ignore the latter.
      tupleize_grads: Releases no gradient until all have been computed.
    """
    if fn is None:
        return functools.partial(
            recompute_grad, use_data_dep=use_data_dep, tupleize_grads=tupleize_grads
        )
    if not callable(fn):
        raise TypeError(f"recompute_grad needs a function, layer or module, not {fn!r}.")
    if library := keras_versions.library_of(fn):
        shell = Keras3Recomputed if library is keras else TfKerasRecomputed
        return shell(fn, use_data_dep, tupleize_grads)
    ordering = _Ordering(use_data_dep, tupleize_grads)
    if isinstance(fn, tf.Module):
        return _RecomputedModule(fn, ordering)

    @tf_internals.unconverted
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return _call(fn, ordering, args, kwargs)

    return tf.__internal__.decorator.make_decorator(fn, wrapper)


@tf_internals.unconverted
def _call(fn: Callable[..., Any], ordering: _Ordering, args: Any, kwargs: dict[str, Any]) -> Any:
    name = callables.describe(fn)
    if keras_versions.is_symbolic((args, kwargs)):
        raise TypeError(
            f"{name} is not a layer, so in a Keras functional model recompute_grad would do "
            "nothing. Put its layers in a keras Model or Layer, and wrap that."
        )
    own = mutations.Containers(_by_name(fn, args, kwargs))
    arguments = nests.Nest((args, kwargs))
    inputs = arguments.extract()
    converted = callables.with_autograph(fn)
    tells_replay = callables.takes(fn, "is_recomputing")
    # A callable that knows which pass it is in answers for its own side effects.
    guard = mutations.Guard({} if tells_replay else own.others, name)
    results: list[nests.Nest] = []

    def flat_function(*tensors: tf.Tensor) -> list[tf.Tensor]:
        args, kwargs = arguments.fill(tensors)
        copies = mutations.Containers(_by_name(fn, args, kwargs))
        if tells_replay:
            kwargs["is_recomputing"] = bool(results) or passes.is_replaying()
            for lineage in passes.lineages():
                lineage.knows_pass = True
        with guard.run():
            returned = converted(*args, **kwargs)
        result = nests.Nest((returned, copies.changes()))
        results[:] = results or [result]
        return result.extract()

    outputs = recompute.recomputed(flat_function, inputs, name, **vars(ordering))
    keras_versions.refuse_untracked([fn])
    returned, changes = results[0].fill(outputs)
    own.apply(changes, name)
    return returned


def _by_name(fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    numbered = (f"args[{index}]" for index in itertools.count())
    names = itertools.chain(callables.positional_names(fn), numbered)
    return {**dict(zip(names, args, strict=False)), **kwargs}


class _RecomputedModule(tf.Module):
    def __init__(self, module: tf.Module, ordering: _Ordering) -> None:
        super().__init__(name="recomputed")
        self.module = module
        self._ordering = ordering

    @tf_internals.unconverted
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self.module, self._ordering, args, kwargs)


class _Shell:
    """A layer around `layer`. Each Keras adds its base class."""

    def __init__(
        self, layer: Any, use_data_dep: bool = False, tupleize_grads: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, "name": f"{layer.name}_recomputed", **kwargs})
        self.layer = layer
        self.supports_masking = layer.supports_masking
        self._ordering = _Ordering(use_data_dep, tupleize_grads)

    @tf_internals.unconverted
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        keras_versions.refuse_other_keras_inputs(self.layer, (args, kwargs))
        return super().__call__(*args, **kwargs)  # type: ignore[misc]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.layer.compute_mask(inputs, mask)

    def get_config(self) -> dict[str, Any]:
        own = {"layer": callables.serialize(self.layer), **vars(self._ordering)}
        return {**super().get_config(), **own}  # type: ignore[misc]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**{**config, "layer": callables.deserialize(config["layer"])})


@tf_keras.utils.register_keras_serializable(package="official_revnet", name="Recomputed")
class TfKerasRecomputed(_Shell, tf_keras.layers.Layer):
    """What `recompute_grad` makes of a `tf_keras` layer or model."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A model's `compute_mask` would run it once more, and outside the engine.
        keras_internals.keep_masks_of_outputs(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A saved functional model keeps further arguments only by name.
        names = callables.positional_names(self.layer)
        if len(args) <= len(names):
            args, kwargs = args[:1], {**dict(zip(names[1:], args[1:], strict=False)), **kwargs}
        if not args and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        return super().__call__(*args, **kwargs)

    @tf_internals.unconverted
    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not callables.takes(self.layer, "mask"):
            kwargs.pop("mask", None)  # Keras adds it for any `call` with **kwargs.
        return _call(self.layer, self._ordering, (inputs, *args), kwargs)


@keras.saving.register_keras_serializable(package="official_revnet", name="Recomputed")
class Keras3Recomputed(_Shell, keras.layers.Layer):
    """What `recompute_grad` makes of a Keras 3 layer or model."""

    def build(self) -> None:
        """Builds nothing: the layer inside builds itself at its first call."""

    @tf_internals.unconverted
    def call(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self.layer, self._ordering, args, kwargs)
