"""The options that every convolution and norm of a RevNet shares, and layers made from them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras
from official.modeling import tf_utils

from official_revnet.modeling import convolving, norm
from official_revnet.reversible import fences
from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes

Activation = str | Callable[[tf.Tensor], tf.Tensor]
_TRUNCATED_DEVIATION = 0.8796


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ReplayableConv(tf_keras.layers.Conv2D):
    """Conv2D whose two gradients finish together, so that its input is freed early."""

    @tf_internals.unconverted
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return self._convolve(*with_gradients_together(inputs, kernel))

    def _convolve(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.kernel_size == (1, 1) and self.strides[0] > 1 and kernel.shape[2] % 16:
            # With AVX-512, oneDNN's gradient of a narrow, strided 1x1 convolution corrupts memory.
            step = self.strides[0]
            return tf.nn.conv2d(inputs[:, ::step, ::step], kernel, 1, "VALID")
        return convolving.convolve(self, inputs, kernel)


def with_gradients_together(inputs: tf.Tensor, kernel: tf.Tensor) -> list[tf.Tensor]:
    """Returns a convolution's operands, whose gradients in a replay then wait for each other.

    XLA orders the two well by itself.
    """
    if passes.is_compiled():
        return [inputs, kernel]
    return fences.gradients_together([inputs, tf.convert_to_tensor(kernel)])


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class SymmetricConv(ReplayableConv):
    """Pads all sides alike, as PyTorch does. With a stride, `same` is a pixel off on even sizes."""

    symmetric = True

    def _convolve(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        margin = [self.kernel_size[0] // 2] * 2
        padded = tf.pad(inputs, [[0, 0], margin, margin, [0, 0]])
        return convolving.undilated(padded, kernel, self.strides, "VALID")


@dataclasses.dataclass(frozen=True)
class LayerFactory:
    """Makes convolutions and norms from shared settings, named as in Model Garden."""

    kernel_initializer: Any = "VarianceScaling"
    kernel_regularizer: Any = None
    activation: Activation = "relu"
    use_sync_bn: bool = False
    norm_momentum: float = 0.99
    norm_epsilon: float = 0.001
    bn_trainable: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.norm_momentum <= 1:
            raise ValueError(f"norm_momentum is {self.norm_momentum}. It must be from 0 to 1.")
        if self.norm_epsilon <= 0:
            raise ValueError(f"norm_epsilon is {self.norm_epsilon}. It must be above 0.")
        self.activation_function()

    def activation_function(self) -> Callable[[tf.Tensor], tf.Tensor]:
        if isinstance(self.activation, Mapping) and "function" in self.activation:
            return tf_keras.activations.get(self.activation["function"])
        return tf_utils.get_activation(self.activation)

    def conv(
        self,
        filters: int,
        size: int,
        strides: int,
        dtype: Any,
        name: str,
        dilation_rate: int = 1,
        symmetric: bool = False,
    ) -> tf_keras.layers.Conv2D:
        # One unseeded initializer object would give equal values to every kernel of one shape.
        initializer = tf_utils.clone_initializer(initializer_for(self.kernel_initializer))
        kind = SymmetricConv if symmetric and strides > 1 and size > 1 else ReplayableConv
        return kind(
            filters,
            size,
            strides,
            padding="same",
            dilation_rate=dilation_rate if size > 1 else 1,
            data_format="channels_last",
            use_bias=False,
            kernel_initializer=initializer,
            kernel_regularizer=self.kernel_regularizer,
            dtype=dtype,
            name=name,
        )

    def norm(self, dtype: Any, name: str) -> norm.ReplayableNorm:
        return norm.ReplayableNorm(
            momentum=self.norm_momentum,
            epsilon=self.norm_epsilon,
            synchronized=self.use_sync_bn,
            always_frozen=not self.bn_trainable,
            dtype=dtype,
            name=name,
        )

    def as_arguments(self) -> dict[str, Any]:
        return dict(vars(self))

    def get_config(self) -> dict[str, Any]:
        """Returns `as_arguments`, in forms that JSON can hold and that these fields accept."""
        config = self.as_arguments()
        serializers = {
            "kernel_initializer": tf_keras.initializers.serialize,
            "kernel_regularizer": tf_keras.regularizers.serialize,
            # A bare name would come back as Model Garden's function, whose gelu is not Keras's.
            "activation": lambda function: {"function": tf_keras.activations.serialize(function)},
        }
        for key, serialize in serializers.items():
            if callable(config[key]):
                config[key] = serialize(config[key])
        return config


def initializer_for(identifier: Any) -> Any:
    """Looks an initializer up as Keras's `initializers.get` does, with one more name."""
    if identifier == "he_fan_out":
        # Gomez et al. cut the normal at two deviations. Unlike Keras, they do not widen it again.
        return tf_keras.initializers.VarianceScaling(2 * _TRUNCATED_DEVIATION**2, "fan_out")
    return tf_keras.initializers.get(identifier)


def build(layer: tf_keras.layers.Layer, shape: tf.TensorShape) -> None:
    if not layer.built:
        with tf.name_scope(layer.name):
            layer.build(shape)


def build_in_order(layers: list[tf_keras.layers.Layer], shape: tf.TensorShape) -> None:
    """Builds layers that feed one another."""
    for layer in layers:
        build(layer, shape)
        shape = layer.compute_output_shape(shape)
