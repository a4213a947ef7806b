"""`RevBlock`: `rev_block` as a layer. Each Keras gets a thin class of its own."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf
import tf_keras

from official_revnet.reversible import couplings, halves, rev_block
from official_revnet.reversible.compat import callables, keras_versions, tf_internals, v1_variables


class _PicksKeras(abc.ABCMeta):
    """Makes `RevBlock(...)` build the layer for the Keras that `f` and `g` come from."""

    def __call__(cls, f: Any, g: Any, *args: Any, **kwargs: Any) -> Any:
        uses_keras_3 = keras in map(keras_versions.library_of, tf.nest.flatten([f, g]))
        return (Keras3RevBlock if uses_keras_3 else TfKerasRevBlock)(f, g, *args, **kwargs)


class RevBlock(metaclass=_PicksKeras):
    """A layer that does what `rev_block` does, and takes its arguments.

    It is a Keras 3 layer if `f` or `g` is one, and otherwise a `tf_keras` layer. Call it on a pair
    of streams, or on one tensor to have it split along the last axis and joined again. A call may
    bring its own `f_side_input` and `g_side_input`. `training` reaches `f` and `g`.

    `forward(x1, x2)` returns `(y1, y2)`, and `backward(y1, y2)` returns `(x1, x2)`.
    """

    if TYPE_CHECKING:  # The metaclass returns an instance of another class.

        def __init__(self, f: Any, g: Any, *args: Any, **kwargs: Any) -> None: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        return RevBlock(**_Shell.restore_callables(config))


class _Shell:
    """`RevBlock`'s methods, to which each Keras adds its base class."""

    name: str

    def __init__(
        self,
        f: rev_block.Functions,
        g: rev_block.Functions,
        num_layers: int = 1,
        f_side_input: Any = None,
        g_side_input: Any = None,
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        functions = rev_block.in_order(f, g, num_layers)
        library = keras if isinstance(self, keras.layers.Layer) else tf_keras
        keras_versions.refuse_other_keras(functions, library, "the other half of this RevBlock")
        # The streams keep the caller's type; F and G cast for themselves.
        super().__init__(**{"autocast": False, **kwargs})
        self.f = list(f) if isinstance(f, Sequence) else f
        self.g = list(g) if isinstance(g, Sequence) else g
        self.num_layers = num_layers
        self.exact = exact
        self.supports_masking = True
        side_inputs = {"f_side_input": f_side_input, "g_side_input": g_side_input}
        # Behind a function, Keras neither wraps the containers nor tries to save them.
        self._side_inputs = lambda: side_inputs
        self.own_variables = [v for v in tf.nest.flatten(side_inputs) if isinstance(v, tf.Variable)]
        self._v1_variables = v1_variables.BlockVariables(lambda v: self.own_variables.append(v))

    def forward(self, x1: tf.Tensor, x2: tf.Tensor, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        return tuple(self([x1, x2], **kwargs))

    def backward(self, y1: tf.Tensor, y2: tf.Tensor, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Inverts `forward`, provided that F and G repeat themselves: no active dropout."""
        return tuple(self([y1, y2], inverse=True, **kwargs))

    @tf_internals.unconverted
    def __call__(self, inputs: Any, second: Any = None, **kwargs: Any) -> Any:
        inputs = inputs if second is None else [inputs, second]
        keras_versions.refuse_other_keras_inputs(self, inputs)
        for name, value in self._side_inputs().items():
            if keras_versions.is_symbolic(value):  # Only as arguments do they join the model.
                kwargs.setdefault(name, value)
        outputs = super().__call__(inputs, **kwargs)  # type: ignore[misc]
        keras_versions.refuse_untracked([self])
        return outputs

    @tf_internals.unconverted
    def call(
        self,
        inputs: Any,
        training: Any = None,
        inverse: bool = False,
        f_side_input: Any = None,
        g_side_input: Any = None,
    ) -> Any:
        is_pair = isinstance(inputs, Sequence)
        given = (f_side_input, g_side_input)
        streams = rev_block.run(
            self._pair(inputs) if is_pair else halves.split(inputs, -1, self.name),
            rev_block.in_order(self.f, self.g, self.num_layers),
            [
                own if value is None else value
                for value, own in zip(given, self._side_inputs().values(), strict=True)
            ],
            self._v1_variables,
            couplings.Options(self.name, exact=self.exact),
            training=training,
            inverse=inverse,
        )
        return streams if is_pair else tf.concat(streams, -1)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return tuple(mask) if isinstance(mask, list) else mask

    def get_config(self) -> dict[str, Any]:
        for name, value in self._side_inputs().items():
            leaves = tf.nest.flatten(value)
            if any(map(tf.is_tensor, leaves)) and not keras_versions.is_symbolic(value):
                raise ValueError(
                    f"{self.name} was made with tensors as {name}, which a config cannot hold. "
                    f"Pass {name} when you call the layer instead, or save only the weights."
                )
        functions = {
            name: [*map(callables.serialize, given)]
            if isinstance(given, Sequence)
            else callables.serialize(given)
            for name, given in (("f", self.f), ("g", self.g))
        }
        constants = {
            k: v for k, v in self._side_inputs().items() if not keras_versions.is_symbolic(v)
        }
        own = {**functions, **constants, "num_layers": self.num_layers, "exact": self.exact}
        return {**super().get_config(), **own}  # type: ignore[misc]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**cls.restore_callables(config))

    @staticmethod
    def restore_callables(config: dict[str, Any]) -> dict[str, Any]:
        def restore(saved: Any) -> Any:
            return (
                [*map(restore, saved)] if isinstance(saved, list) else callables.deserialize(saved)
            )

        return {**config, "f": restore(config["f"]), "g": restore(config["g"])}

    def _pair(self, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        if len(inputs) != 2:
            raise ValueError(
                f"{self.name} got {len(inputs)} inputs. Give two streams, or one tensor."
            )
        return inputs


@RevBlock.register
@tf_keras.utils.register_keras_serializable(package="official_revnet", name="RevBlock")
class TfKerasRevBlock(_Shell, tf_keras.layers.Layer):
    """The `RevBlock` of `tf_keras`."""


@RevBlock.register
@keras.saving.register_keras_serializable(package="official_revnet", name="RevBlock")
class Keras3RevBlock(_Shell, keras.layers.Layer):
    """The `RevBlock` of Keras 3."""
