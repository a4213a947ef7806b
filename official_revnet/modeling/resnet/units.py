"""A ResNet's unit, as timm, torchvision and Transformers publish it."""

from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories, inner_blocks
from official_revnet.modeling.reach import Reach
from official_revnet.reversible.compat import tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ResNetUnit(data_format.ImageLayer):
    """Computes `relu(shortcut(x) + branch(x))`.

    Args:
      bottleneck_filters: The inner width of a 1x1, 3x3, 1x1 branch. None gives two 3x3s.
      strides: Of the first 3x3 convolution, and of the shortcut.
      dilation_rates: Of the first 3x3 convolution, and of the second if there is one.
      projects: Whether the shortcut is a 1x1 convolution and a norm, and not the input itself.
      drop_rate: The chance that an example's branch is left out in training.
      options: The arguments of a `LayerFactory`.
    """

    def __init__(
        self,
        filters: int,
        bottleneck_filters: int | None,
        strides: int,
        dilation_rates: tuple[int, int],
        projects: bool,
        drop_rate: float,
        options: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._filters, self._bottleneck_filters = filters, bottleneck_filters
        self.strides, self._dilation_rates = strides, tuple(dilation_rates)
        self._projects, self._drop_rate = projects, drop_rate
        self._factory = factory = factories.LayerFactory(**options)
        first_rate, second_rate = dilation_rates
        if inner := bottleneck_filters:
            branch = [(inner, 1, 1, 1), (inner, 3, strides, first_rate), (filters, 1, 1, 1)]
        else:
            branch = [(filters, 3, strides, first_rate), (filters, 3, 1, second_rate)]
        specs = {str(number): spec for number, spec in enumerate(branch, 1)}
        if projects:
            specs["shortcut"] = (filters, 1, strides, 1)
        self._convs = [
            factory.conv(width, size, stride, self.dtype_policy, f"conv_{name}", rate, True)
            for name, (width, size, stride, rate) in specs.items()
        ]
        self._norms = [factory.norm(self.dtype_policy, f"norm_{name}") for name in specs]

    def convs_and_norms(self) -> list[tuple[Any, Any]]:
        """Returns the branch's convolutions and norms in order, and then the shortcut's."""
        return list(zip(self._convs, self._norms, strict=True))

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = data_format.channels_last_shape(input_shape, self.channel_axis)
        for path in self._paths():
            factories.build_in_order([layer for pair in path for layer in pair], shape)
        super().build(input_shape)

    def built_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        axis = self.channel_axis
        return data_format.strided_shape(input_shape, self.strides, self._filters, axis)

    def widen(self, reach: Reach) -> Reach:
        """Returns how far its outputs see. The shortcut sees no further than the branch."""
        return reach.through_layers(conv for conv, _ in self._paths()[0])

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        def apply(path: list[tuple[Any, Any]], x: tf.Tensor) -> tf.Tensor:
            for index, (conv, norm) in enumerate(path):
                x = norm(conv(tf.nn.relu(x) if index else x), training=training)
            return x

        def unit(x: tf.Tensor) -> tf.Tensor:
            branch, shortcut = self._paths()
            return tf.nn.relu(self._dropped(apply(branch, x), training) + apply(shortcut, x))

        return data_format.in_channels_last(unit, inputs, self.channel_axis)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self._filters,
            "bottleneck_filters": self._bottleneck_filters,
            "strides": self.strides,
            "dilation_rates": list(self._dilation_rates),
            "projects": self._projects,
            "drop_rate": self._drop_rate,
            "options": self._factory.get_config(),
        }

    def _paths(self) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
        """Returns the layers of the branch, and those of the shortcut."""
        pairs = self.convs_and_norms()
        return (pairs[:-1], pairs[-1:]) if self._projects else (pairs, [])

    def _dropped(self, branch: tf.Tensor, training: Any) -> tf.Tensor:
        return inner_blocks.drop_examples(branch, self._drop_rate, training)
