"""The residual functions F and G."""

import functools
from typing import Any, ClassVar

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories
from official_revnet.modeling.factories import LayerFactory
from official_revnet.modeling.reach import Reach
from official_revnet.reversible import recompute
from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.couplings import Function
from official_revnet.reversible.replay import passes

_PARTS = {None: slice(None), "narrow": slice(-1), "widening": slice(-1, None)}


class InnerBlock(data_format.ImageLayer):
    """Convolutions with a norm and an activation between them.

    Args:
      filters: The width of the convolutions.
      strides: The stride of the first convolution.
      batch_norm_first: Whether a norm and an activation come before it too.
      bn_trainable: False freezes the norms, their statistics included.
      stochastic_depth_drop_rate: The chance that an example's output is zero in training.
      dilation_rate: Of the 3x3 convolutions.

    The other arguments go to every convolution and norm. Sublayers have Model Garden's names:
    `_conv2d_1` onwards, each followed by the `_batch_norm_` of its number.

    Attributes:
      sets_the_peak: Whether it is a bottleneck of the first stage, whose ends are as large as a
        stream. A replay then drops any activation before the first convolution, and computes it
        once more for that one's gradient. Without one, it leaves the last convolution for later.
    """

    trainable: bool
    # Each convolution's kernel size, and its width in units of `filters`.
    _CONVOLUTIONS: ClassVar[tuple[tuple[int, int], ...]]

    def __init__(
        self,
        filters: int,
        strides: int,
        kernel_initializer: Any = "VarianceScaling",
        kernel_regularizer: tf_keras.regularizers.Regularizer | None = None,
        activation: factories.Activation = "relu",
        use_sync_bn: bool = False,
        norm_momentum: float = 0.99,
        norm_epsilon: float = 0.001,
        batch_norm_first: bool = True,
        bn_trainable: bool = True,
        stochastic_depth_drop_rate: float = 0.0,
        dilation_rate: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_drop_rate(stochastic_depth_drop_rate)
        self.filters = filters
        self.strides = strides
        self.sets_the_peak = False
        self._batch_norm_first = batch_norm_first
        self._drop_rate = stochastic_depth_drop_rate
        self._dilation_rate = dilation_rate
        norm = (use_sync_bn, norm_momentum, norm_epsilon, bn_trainable)
        self._factory = LayerFactory(kernel_initializer, kernel_regularizer, activation, *norm)
        self._activation_fn = self._factory.activation_function()
        policy = self.dtype_policy
        for index, (size, width) in enumerate(self._CONVOLUTIONS):
            if index or batch_norm_first:
                setattr(self, f"_batch_norm_{index}", self._factory.norm(policy, f"norm_{index}"))
            stride = 1 if index else strides
            name = f"conv_{index + 1}"
            conv = self._factory.conv(filters * width, size, stride, policy, name, dilation_rate)
            setattr(self, f"_conv2d_{index + 1}", conv)
        if not self.trainable:
            self.trainable = False  # Reaches the sublayers.

    @classmethod
    def output_channels(cls, filters: int) -> int:
        return filters * cls._CONVOLUTIONS[-1][1]

    def widen(self, reach: Reach) -> Reach:
        """Returns how far its outputs see, if its inputs see as far as `reach`."""
        return reach.through_layers(self._sublayers())

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = data_format.channels_last_shape(input_shape, self.channel_axis)
        factories.build_in_order(self._sublayers(), shape)
        super().build(input_shape)

    def compute_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        channels = self.output_channels(self.filters)
        return data_format.strided_shape(input_shape, self.strides, channels, self.channel_axis)

    def parts(self, training: Any) -> tuple[Function, Function] | None:
        """Returns the block as `Coupling.parts`, where that lowers the peak."""
        if not self.sets_the_peak or self._batch_norm_first:
            return None
        run = functools.partial(self, training=training)
        return functools.partial(run, part="narrow"), functools.partial(run, part="widening")

    @tf_internals.unconverted
    def call(
        self, inputs: tf.Tensor, training: bool | None = None, part: str | None = None
    ) -> tf.Tensor:
        """Runs the block, or only its `narrow` part, or the `widening` convolution after that."""

        def apply(layers: list[tf_keras.layers.Layer], x: tf.Tensor) -> tf.Tensor:
            for layer in layers:
                if isinstance(layer, tf_keras.layers.Conv2D):
                    x = layer(x)
                else:
                    x = layer(x, training=training)
                    x = self._activation_fn(x)
            return x

        def convolve(x: tf.Tensor) -> tf.Tensor:
            layers = self._sublayers()[_PARTS[part]]
            if self.sets_the_peak and self._batch_norm_first and _is_replayed_in_a_graph():
                # A graph skips the convolution's third run, whose value nothing reads.
                first, layers = layers[:2], layers[2:]
                (x,) = recompute.recomputed(
                    lambda x: [apply(first, x)], [x], self.name, has_user_code=False
                )
            return apply(layers, x)

        outputs = data_format.in_channels_last(convolve, inputs, self.channel_axis)
        return outputs if part == "narrow" else drop_examples(outputs, self._drop_rate, training)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self._factory.get_config(),
            "filters": self.filters,
            "strides": self.strides,
            "batch_norm_first": self._batch_norm_first,
            "stochastic_depth_drop_rate": self._drop_rate,
            "dilation_rate": self._dilation_rate,
        }

    def _sublayers(self) -> list[tf_keras.layers.Layer]:
        names = (
            name
            for index in range(len(self._CONVOLUTIONS))
            for name in (f"_batch_norm_{index}", f"_conv2d_{index + 1}")
        )
        return [getattr(self, name) for name in names if hasattr(self, name)]


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ResidualInner(InnerBlock):
    """Two 3x3 convolutions. See `InnerBlock` for the arguments."""

    _CONVOLUTIONS = ((3, 1), (3, 1))


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class BottleneckResidualInner(InnerBlock):
    """1x1, 3x3 and 1x1 convolutions, the last `4 * filters` wide. See `InnerBlock`."""

    _CONVOLUTIONS = ((1, 1), (3, 1), (1, 4))


def is_built_in(function: object) -> bool:
    """Says whether `function` is one of the blocks above, and not a user's subclass of one."""
    return type(function).__module__ == __name__


def _is_replayed_in_a_graph() -> bool:
    running = passes.in_current_graph()
    return not tf.executing_eagerly() and bool(running) and running[-1].replaying


def drop_examples(images: tf.Tensor, rate: float, training: Any) -> tf.Tensor:
    """Applies stochastic depth: in training, zeroes some examples and scales up the others."""
    if not rate:
        return images
    return tf_keras.backend.in_train_phase(
        lambda: tf.nn.dropout(images, rate, [tf.shape(images)[0], 1, 1, 1]), images, training
    )


def check_drop_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise ValueError(
            f"stochastic_depth_drop_rate is {rate}. It must be at least 0 and below 1."
        )
