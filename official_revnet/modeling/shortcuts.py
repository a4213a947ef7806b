"""What a stream passes through where F changes its shape."""

import itertools
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories
from official_revnet.reversible.compat import tf_internals


def pool_and_pad(stream: tf.Tensor, like: tf.TensorShape, strides: Any, axis: int) -> tf.Tensor:
    """Average-pools and zero-pads `stream` to the shape of F's output.

    `strides` is F's attribute of that name, or None to work it out from the shapes.
    """
    if stream.shape.rank == like.rank == 4:
        strides = strides or _strides_between(stream.shape, like, axis)
        if max(tf.nest.flatten(strides)) > 1:
            # SAME, like the convolution beside it, so that odd sizes agree.
            stream = data_format.in_channels_last(
                lambda images: tf.nn.avg_pool2d(images, strides, strides, "SAME"), stream, axis
            )
    missing = like[axis] - stream.shape[axis]
    if missing < 0:
        raise ValueError(
            f"F narrows a stream from {stream.shape[axis]} to {like[axis]} channels, but the "
            "shortcut can only add channels. Use filters that do not decrease."
        )
    if not missing:
        return stream
    paddings = [[0, 0] for _ in stream.shape]
    paddings[axis] = [missing // 2, missing - missing // 2]
    return tf.pad(stream, paddings)


def _strides_between(before: tf.TensorShape, after: tf.TensorShape, axis: int) -> list[int]:
    spatial = slice(1, 3) if axis == -1 else slice(2, 4)
    return [
        next(s for s in itertools.count(1) if -(-old // s) <= new) if old and new else 1
        for old, new in zip(before[spatial], after[spatial], strict=True)
    ]


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Projection(data_format.ImageLayer):
    """A strided 1x1 convolution: the paper's shortcut around bottlenecks."""

    def __init__(
        self,
        filters: int,
        strides: int,
        kernel_initializer: Any = "VarianceScaling",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._factory = factories.LayerFactory(kernel_initializer, kernel_regularizer)
        self._conv2d = self._factory.conv(filters, 1, strides, self.dtype_policy, "conv")

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = data_format.channels_last_shape(input_shape, self.channel_axis)
        factories.build_in_order([self._conv2d], shape)
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return data_format.in_channels_last(self._conv2d, inputs, self.channel_axis)

    def get_config(self) -> dict[str, Any]:
        shared = self._factory.get_config()
        return {
            **super().get_config(),
            "filters": self._conv2d.filters,
            "strides": self._conv2d.strides[0],
            **{key: shared[key] for key in ("kernel_initializer", "kernel_regularizer")},
        }
