"""A stage: units in a row that share one custom gradient."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import tensorflow as tf
import tf_keras

from official_revnet.modeling import factories
from official_revnet.modeling.reach import Reach
from official_revnet.reversible import couplings
from official_revnet.reversible.compat import callables, keras_internals, tf_internals
from official_revnet.reversible.couplings import Coupling


class Unit(Protocol):
    """What a stage asks of the layers in it.

    Attributes:
      channel_axis: Where the two streams are split and joined.
      has_user_code: Whether any of its functions is not ours, so that replays must be checked.
    """

    channel_axis: int
    has_user_code: bool
    weights: list[tf.Variable]

    def entry(self, training: Any, stage: str) -> tuple[Callable[..., Any], list[Coupling]]:
        """Splits a first unit into a function that may reshape both streams, and the rest."""

    def couplings(self, training: Any, stage: str) -> list[Coupling]:
        """Returns all that the unit does, if it is not a stage's first."""

    def built_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape | None:
        """Returns the shape to build the next unit for, or None if only a call can tell."""

    def widen(self, reach: Reach) -> Reach:
        """Returns how far its outputs see, if its inputs see as far as `reach`. Tiles need it."""


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Stage(tf_keras.layers.Layer):
    """Units in a row, of which only the first may change the shape.

    Attributes:
      on_drift: If set, each backward pass that reconstructs calls it with its relative error.
    """

    def __init__(
        self, units: Sequence[Unit], backprop: str = "reverse", exact: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        couplings.check_backprop(backprop)
        self.units: list[Any] = list(units)
        self.backprop = backprop
        self.exact = exact
        self.on_drift: Callable[[tf.Tensor], None] | None = None

    @property
    def rebuilds(self) -> bool:
        """Whether the backward pass rebuilds activations by subtraction."""
        return self.backprop == "reverse"

    @property
    def weights(self) -> list[tf.Variable]:
        """Lists them unit by unit, so that `set_weights` takes Model Garden's `get_weights()`."""
        return [weight for unit in self.units for weight in unit.weights]

    def widen(self, reach: Reach) -> Reach:
        """Returns how far its outputs see, if its inputs see as far as `reach`."""
        for unit in self.units:
            reach = unit.widen(reach)
        return reach

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = tf.TensorShape(input_shape)
        for unit in self.units:
            factories.build(unit, shape)
            if (shape := unit.built_output_shape(shape)) is None:
                break
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if keras_internals.is_inferring_shapes() and not any(u.has_user_code for u in self.units):
            if self.inbound_nodes:
                return self._stand_in_for_output(inputs)
            # The first time, the one unit that may change the shape also checks it.
            return run(self.units[:1], inputs, training, self.name, backprop="store")
        options = {"backprop": self.backprop, "exact": self.exact, "on_drift": self.on_drift}
        return run(self.units, inputs, training, self.name, **options)

    def _stand_in_for_output(self, inputs: tf.Tensor) -> tf.Tensor:
        """Returns a tensor of the output's shape. Keras asks for it for each model around this."""
        return tf.compat.v1.placeholder(
            inputs.dtype, self.units[0].built_output_shape(inputs.shape)
        )

    def get_config(self) -> dict[str, Any]:
        units = [callables.serialize(unit) for unit in self.units]
        own = {"units": units, "backprop": self.backprop, "exact": self.exact}
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Stage":
        return cls(**{**config, "units": [callables.deserialize(each) for each in config["units"]]})


def run(
    units: Sequence[Unit], inputs: tf.Tensor, training: Any, name: str, **options: Any
) -> tf.Tensor:
    """Applies the units to the halves of `inputs`. `options` are those of `couplings.Options`."""
    first, *later = units
    entry, steps = first.entry(training, name)
    steps += [step for unit in later for step in unit.couplings(training, name)]
    has_user_code = any(unit.has_user_code for unit in units)
    settings = couplings.Options(name, entry=entry, has_user_code=has_user_code, **options)
    return couplings.forward_joined(steps, inputs, first.channel_axis, settings)
