"""The layers before the first stage."""

import functools
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories, pooling
from official_revnet.modeling.option_checks import check_choice
from official_revnet.modeling.reach import Reach
from official_revnet.reversible import recompute, remaking
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import passes

# log2 of the stride that each kind of stem leaves.
STEM_LEVELS = {"imagenet": 2, "cifar": 0}


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Stem(data_format.ImageLayer):
    """Convolution, norm and activation; the `imagenet` kind strides and then max-pools.

    It cannot be inverted, so with `recomputed` it is run again from the images. What precedes the
    pooling would then set the network's peak, so it is run for half of the channels at a time.
    `symmetric` pads as a published ResNet does.
    """

    def __init__(
        self,
        kind: str,
        filters: int,
        recomputed: bool,
        options: dict[str, Any],
        symmetric: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("stem", kind, list(STEM_LEVELS))
        self._kind, self._symmetric = kind, symmetric
        self.recomputed = recomputed
        self._factory = factories.LayerFactory(**options)
        self._activation_fn = self._factory.activation_function()
        size, strides = (7, 2) if kind == "imagenet" else (3, 1)
        self._conv2d = self._factory.conv(
            filters, size, strides, self.dtype_policy, "conv", symmetric=symmetric
        )
        self._batch_norm = self._factory.norm(self.dtype_policy, "norm")

    @property
    def sublayers(self) -> list[tf_keras.layers.Layer]:
        return [self._conv2d, self._batch_norm]

    def widen(self, reach: Reach) -> Reach:
        """Returns how far its outputs see, if its inputs see as far as `reach`."""
        reach = reach.through_layers(self.sublayers)
        return pooling.widen(reach, self._symmetric) if self._kind == "imagenet" else reach

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = data_format.channels_last_shape(input_shape, self.channel_axis)
        factories.build_in_order(self.sublayers, shape)
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        def run(channels: slice | None, images: tf.Tensor, *earlier: tf.Tensor) -> list[tf.Tensor]:
            convolve = functools.partial(self._convolve, channels=channels, training=training)
            with tf.control_dependencies(earlier):
                images = tf.identity(images)
            return [*earlier, data_format.in_channels_last(convolve, images, self.channel_axis)]

        if not self.recomputed or keras_internals.is_inferring_shapes():
            return run(None, inputs)[0]
        filters = self._conv2d.filters
        half = filters // 2
        in_halves = self._kind == "imagenet" and training is True and not passes.is_compiled()
        outputs: list[tf.Tensor] = []
        origins: list[remaking.Origin] = []
        # Taking the first half as an input makes the second run after it, and be replayed before.
        for channels in [slice(0, half), slice(half, filters)] if in_halves else [None]:
            outputs = recompute.recomputed(
                functools.partial(run, channels),
                [inputs, *outputs],
                self.name,
                has_user_code=False,
                tupleize_grads=True,
                on_recorded=origins.append,
            )
        joined = tf.concat(outputs, self.channel_axis)
        remaking.note_origins(joined, origins)
        return joined

    def _convolve(self, x: tf.Tensor, channels: slice | None, training: Any) -> tf.Tensor:
        if channels is None:
            x = self._conv2d(x)
        else:
            kernel = tf.cast(self._conv2d.kernel, x.dtype)[..., channels]
            x = self._conv2d.convolution_op(x, kernel)
        x = self._activation_fn(self._batch_norm(x, training=training, channels=channels))
        return pooling.max_pool(x, self._symmetric) if self._kind == "imagenet" else x

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kind": self._kind,
            "filters": self._conv2d.filters,
            "recomputed": self.recomputed,
            "options": self._factory.get_config(),
            "symmetric": self._symmetric,
        }
