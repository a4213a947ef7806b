"""A ResNet's stage, run on one stream as published or rewired onto two.

A published unit `B` cannot be inverted. But it adds `h(x) = B(x) - x` to its input, and `h` can be
the function of an additive coupling. So the first unit runs as published, both streams start as its
output, and each later unit reads one stream and adds to the other:

    a, c = x, x
    for B in later_units:
        a, c = c, a + h(relu(c))
    output = relu((a + c) / 2)

That is another function than the published one, since each unit now sees only every other update
before it. Fine-tuning wins the difference back, more slowly if the norms are frozen.

A short stage is left as published, and its units are recomputed. That keeps no more than two
streams and their output would.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import stages
from official_revnet.reversible import couplings, recompute
from official_revnet.reversible.compat import keras_internals, tf_internals

# A stage of up to this many units is not rewired.
SHORT_STAGE = 3


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ResNetStage(stages.Stage):
    """`ResNetUnit`s in a row, on two streams if `rewired` is set and the stage is not short."""

    def __init__(self, units: Sequence[Any], *args: Any, rewired: bool, **kwargs: Any) -> None:
        super().__init__(units, *args, **kwargs)
        self._rewired = rewired
        self._is_short = len(units) <= SHORT_STAGE

    @property
    def rebuilds(self) -> bool:
        return self._rewired and not self._is_short and super().rebuilds

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if keras_internals.is_inferring_shapes():
            return self._stand_in_for_output(inputs)
        units: list[Any] = [functools.partial(unit, training=training) for unit in self.units]
        if self.backprop == "store":
            # As in a replay, the first unit's two gradients of its input are then summed before
            # any other reader's is added. In half precision another order rounds differently.
            inputs = tf.identity(inputs)
        if self._rewired and not self._is_short:
            return self._on_two_streams(units, inputs)
        if self.backprop == "reverse" and len(units) == 3 and self.units[0].strides == 1:
            # Such a stage has the largest tensors. Running its first unit a third time spares one.
            first, second, third = units
            units = [lambda x: second(self._recomputed(first, x)), third]
        for unit in units:
            inputs = unit(inputs) if self.backprop == "store" else self._recomputed(unit, inputs)
        return inputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rewired": self._rewired}

    def _recomputed(self, function: Any, inputs: tf.Tensor) -> tf.Tensor:
        return recompute.recomputed(
            lambda x: [function(x)], [inputs], self.name, has_user_code=False, tupleize_grads=True
        )[0]

    def _on_two_streams(self, units: list[Any], inputs: tf.Tensor) -> tf.Tensor:
        first, *later = units

        def enter(x: tf.Tensor) -> list[tf.Tensor]:
            x = first(x)
            return [x, tf.identity(x)]

        def update(unit: Any, stream: tf.Tensor) -> tf.Tensor:
            x = tf.nn.relu(stream)
            return unit(x) - x

        steps = [
            couplings.Coupling(functools.partial(update, unit), index % 2, self.name)
            for index, unit in enumerate(later)
        ]
        settings = couplings.Options(
            self.name, self.backprop, self.exact, enter, has_user_code=False, on_drift=self.on_drift
        )
        a, c = couplings.forward(steps, [inputs], settings)
        return tf.nn.relu((a + c) * 0.5)
