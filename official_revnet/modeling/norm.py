"""Batch normalization that is cheap to replay."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes

_IMAGE_AXES = [0, 1, 2]
Channels = slice | None


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ReplayableNorm(tf_keras.layers.BatchNormalization):
    """Keras's batch norm for `channels_last` images, with the same weights and results.

    The engine can replay the stock layer too, by rewinding its moving statistics. This one skips
    their update instead. Under XLA, and when synchronized, it also keeps the batch statistics,
    which saves the replay a pass over its input and an all-reduce.

    Args:
      always_frozen: Keeps it frozen when `trainable` is set, on it or on a model around it.
    """

    def __init__(self, *, always_frozen: bool = False, **kwargs: Any) -> None:
        self._always_frozen = always_frozen
        super().__init__(**kwargs)

    @tf_keras.layers.BatchNormalization.trainable.getter
    def trainable(self) -> bool:
        # A model sets its layers' flags without calling their setters, so only a getter can hold.
        return super().trainable and not self._always_frozen

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)
        self.input_spec = tf_keras.layers.InputSpec(ndim=4)  # A call may bring some channels only.

    def get_config(self) -> dict[str, Any]:
        own = {"synchronized": self.synchronized, "always_frozen": self._always_frozen}
        return {**super().get_config(), **own}

    @tf_internals.unconverted
    def call(
        self, inputs: tf.Tensor, training: Any = None, mask: Any = None, channels: Channels = None
    ) -> tf.Tensor:
        """Normalizes. With `channels`, `inputs` holds only those, and `training` is no tensor."""
        if training is None:
            training = tf_keras.backend.learning_phase()
        if tf.is_tensor(training):
            return super().call(inputs, training=training)
        if not (training and self.trainable):
            # Other inference keeps the plain graph, in which exporters fold the norm away.
            if training or passes.is_forward_only():
                inputs = _apart_from_convolution(inputs)
            return self._with_moving_statistics(inputs, channels)
        if self.fused and not passes.is_compiled():
            return self._with_fused_kernel(inputs, channels)

        mean, variance, count = passes.remember("batch statistics", lambda: self._measure(inputs))
        if passes.is_replaying():
            return self._with_kept_statistics(inputs, mean, variance, count, channels)
        # Keras corrects the moving variance for bias only where it uses the fused kernel.
        correction = count / tf.maximum(count - 1, 1) if self.fused else 1
        passes.once(lambda: self._update(mean, variance * correction, inputs, channels))
        return self._normalize(inputs, mean, variance, *_read(channels, self.gamma, self.beta))

    def _with_moving_statistics(self, inputs: tf.Tensor, channels: Channels) -> tf.Tensor:
        mean, variance = passes.remember(
            "moving statistics", lambda: _read(channels, self.moving_mean, self.moving_variance)
        )
        gamma, beta = _read(channels, self.gamma, self.beta)
        if inputs.dtype == tf.float64:
            return self._normalize(inputs, mean, variance, gamma, beta)
        return tf.compat.v1.nn.fused_batch_norm(
            inputs, gamma, beta, mean, variance, self.epsilon, is_training=False
        )[0]

    def _with_fused_kernel(self, inputs: tf.Tensor, channels: Channels) -> tf.Tensor:
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, *_read(channels, self.gamma, self.beta), epsilon=self.epsilon
        )
        passes.once(lambda: self._update(mean, variance, inputs, channels))
        return outputs

    def _normalize(
        self,
        inputs: tf.Tensor,
        mean: tf.Tensor,
        variance: tf.Tensor,
        gamma: tf.Tensor,
        beta: tf.Tensor,
    ) -> tf.Tensor:
        scale = tf.math.rsqrt(variance + self.epsilon) * gamma
        return tf.cast((tf.cast(inputs, mean.dtype) - mean) * scale + beta, inputs.dtype)

    def _measure(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the mean, variance and number of each channel's values."""
        values = tf.cast(inputs, self.moving_mean.dtype)
        total = tf.reduce_sum(values, _IMAGE_AXES)
        squares = tf.reduce_sum(tf.square(values), _IMAGE_AXES)
        count = tf.cast(tf.reduce_prod(tf.shape(inputs, tf.int64)[:-1]), values.dtype)
        total, squares, count = self._over_replicas(total, squares, count * tf.ones_like(total))
        count = tf.maximum(tf.stop_gradient(count), 1)
        mean = total / count
        return mean, tf.maximum(squares / count - tf.square(mean), 0), count

    def _with_kept_statistics(
        self,
        inputs: tf.Tensor,
        mean: tf.Tensor,
        variance: tf.Tensor,
        count: tf.Tensor,
        channels: Channels,
    ) -> tf.Tensor:
        """Normalizes by the first pass's statistics, with the gradient of measuring them anew."""

        @tf.custom_gradient
        @tf_internals.unconverted
        def normalize(
            inputs: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
        ) -> tuple[tf.Tensor, Callable[..., Any]]:
            def gradient(grad: tf.Tensor) -> tuple[tf.Tensor, ...]:
                grad, centered = tf.cast(grad, mean.dtype), tf.cast(inputs, mean.dtype) - mean
                inverse = tf.math.rsqrt(variance + self.epsilon)
                beta_grad = tf.reduce_sum(grad, _IMAGE_AXES)
                gamma_grad = tf.reduce_sum(grad * centered, _IMAGE_AXES) * inverse
                shift, slope = self._over_replicas(beta_grad / count, gamma_grad * inverse / count)
                inputs_grad = (grad - shift - centered * slope) * (inverse * gamma)
                return tf.cast(inputs_grad, inputs.dtype), gamma_grad, beta_grad

            return self._normalize(inputs, mean, variance, gamma, beta), gradient

        return normalize(inputs, *_read(channels, self.gamma, self.beta))

    def _over_replicas(self, *vectors: tf.Tensor) -> list[tf.Tensor]:
        context = tf.distribute.get_replica_context()
        if not self.synchronized or context is None or context.num_replicas_in_sync == 1:
            return list(vectors)
        return tf.unstack(context.all_reduce("SUM", tf.stack(vectors)), len(vectors))

    def _update(
        self, mean: tf.Tensor, variance: tf.Tensor, inputs: tf.Tensor, channels: Channels
    ) -> None:
        rate = tf.constant(1 - self.momentum, mean.dtype)
        # A replica can be left without examples, and then has no statistics of its own.
        may_be_empty = not inputs.shape[0] and not self.synchronized
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            change = (_read(channels, moving)[0] - batch) * rate
            if channels:
                change = tf.pad(change, [[channels.start, moving.shape[0] - channels.stop]])
            if may_be_empty:
                change = tf.where(tf.shape(inputs)[0] > 0, change, tf.zeros_like(change))
            self.add_update(lambda moving=moving, change=change: moving.assign_sub(change))


def _apart_from_convolution(inputs: tf.Tensor) -> tf.Tensor:
    """Returns `inputs` behind an op that does nothing, where TensorFlow runs a graph on the CPU.

    TensorFlow would merge a frozen norm into the convolution before it. On an AVX2 CPU, oneDNN then
    normalizes one value at a time, which takes longer than the convolution.
    """
    if tf.executing_eagerly() or not passes.is_uncompiled_on_a_cpu():
        return inputs
    return tf.ensure_shape(inputs, inputs.shape)


def _read(channels: Channels, *vectors: tf.Variable) -> list[tf.Tensor]:
    values = [tf.convert_to_tensor(vector) for vector in vectors]
    return [value[channels] for value in values] if channels else values
