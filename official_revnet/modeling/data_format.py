"""Convolution and pooling always run in `channels_last`, and transpose around that.

The CPU lacks several `channels_first` kernels. On accelerators the compiler picks the layout.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import option_checks
from official_revnet.reversible.compat import keras_versions


class ImageLayer(keras_versions.Guarded, tf_keras.layers.Layer):
    """A layer that remembers its `data_format`, by default the Keras setting when it is made."""

    def __init__(self, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = data_format or tf_keras.backend.image_data_format()
        self.channel_axis = channel_axis(self.data_format)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "data_format": self.data_format}


def channel_axis(data_format: str) -> int:
    option_checks.check_choice("data_format", data_format, ("channels_last", "channels_first"))
    return -1 if data_format == "channels_last" else 1


def in_channels_last(
    function: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, axis: int
) -> tf.Tensor:
    """Applies `function` to `images`, whose channels are on `axis`."""
    if axis == -1:
        return function(images)
    return tf.transpose(function(tf.transpose(images, [0, 2, 3, 1])), [0, 3, 1, 2])


def channels_last_shape(shape: tf.TensorShape, axis: int) -> tf.TensorShape:
    """Returns a shape for building layers, of which only the channel count matters."""
    channels = tf.TensorShape(shape)[axis]
    if channels is None:
        raise ValueError(f"The channel count must be known, but the input shape is {shape}.")
    return tf.TensorShape([None, None, None, channels])


def strided_shape(shape: tf.TensorShape, strides: int, channels: int, axis: int) -> tf.TensorShape:
    """Returns the shape that a `same` convolution gives."""
    batch, *sizes = tf.TensorShape(shape).as_list()
    sizes = [None if size is None else -(-size // strides) for size in sizes]
    sizes[-1 if axis == -1 else 0] = channels
    return tf.TensorShape([batch, *sizes])
