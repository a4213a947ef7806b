"""The layers before the first stage."""

from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, parts, specs
from official_revnet.reversible import recompute, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Stem(data_format.ImageLayer):
    """Convolution, norm and activation; the `imagenet` kind strides and then max-pools.

    It cannot be inverted, so with `recomputed` it is run again from the images.
    """

    def __init__(
        self, kind: str, filters: int, recomputed: bool, options: dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        specs.check_choice("stem", kind, list(specs.STEM_LEVELS))
        self._kind = kind
        self._recomputed = recomputed
        self._parts = parts.Parts(**options)
        self._activation_fn = self._parts.activation_function()
        size, strides = (7, 2) if kind == "imagenet" else (3, 1)
        self._conv2d = self._parts.conv(filters, size, strides, self.dtype_policy, "conv")
        self._batch_norm = self._parts.norm(self.dtype_policy, "norm")

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = data_format.channels_last_shape(input_shape, self._axis)
        parts.build_in_order([self._conv2d, self._batch_norm], shape)
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        def convolve(x: tf.Tensor) -> tf.Tensor:
            x = self._batch_norm(self._conv2d(x), training=training)
            x = self._activation_fn(x)
            return tf.nn.max_pool2d(x, 3, 2, "SAME") if self._kind == "imagenet" else x

        def run(images: tf.Tensor) -> list[tf.Tensor]:
            return [data_format.in_channels_last(convolve, images, self._axis)]

        if not self._recomputed:
            return run(inputs)[0]
        return recompute.recomputed(run, [inputs], self.name, verify=False)[0]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kind": self._kind,
            "filters": self._conv2d.filters,
            "recomputed": self._recomputed,
            "options": self._parts.get_config(),
        }
