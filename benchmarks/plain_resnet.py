"""He et al.'s ResNet-32 for CIFAR-10 in plain Keras, with none of this package's layers."""

from typing import Any

import tensorflow as tf
import tf_keras
from tf_keras import layers

_WIDTHS, _UNITS_IN_A_STAGE = (16, 32, 64), 5


def build(weight_decay: float, norm_momentum: float, norm_epsilon: float) -> tf_keras.Model:
    penalty = tf_keras.regularizers.l2(weight_decay / 2)

    def convolve(x: Any, width: int, stride: int = 1) -> Any:
        options = {"kernel_initializer": "he_normal", "kernel_regularizer": penalty}
        x = layers.Conv2D(width, 3, stride, "same", use_bias=False, **options)(x)
        return layers.BatchNormalization(momentum=norm_momentum, epsilon=norm_epsilon)(x)

    images = tf_keras.Input([32, 32, 3])
    x = tf.nn.relu(convolve(images, _WIDTHS[0]))
    for width in _WIDTHS:
        for _ in range(_UNITS_IN_A_STAGE):
            stride = 1 if width == x.shape[-1] else 2
            residual = convolve(tf.nn.relu(convolve(x, width, stride)), width)
            if stride > 1:  # The shortcut has no weights: it pools, and adds channels of zeros.
                x = tf.pad(layers.AveragePooling2D()(x), [[0, 0]] * 3 + [[width // 4] * 2])
            x = tf.nn.relu(x + residual)
    logits = layers.Dense(10, kernel_regularizer=penalty)(layers.GlobalAveragePooling2D()(x))
    return tf_keras.Model(images, logits)


def train(config: Any, training: tuple[Any, Any], test: tuple[Any, Any]) -> tuple[int, list[float]]:
    """Trains by the recipe of `config`, on arrays of images and labels.

    Returns the number of weights, and the test accuracy after each validation interval.
    """
    data, trainer, norms = config.task.train_data, config.trainer, config.task.model.norm_activation
    tf_keras.utils.set_random_seed(trainer.seed)

    def normalize(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return (tf.cast(image, tf.float32) - list(data.mean)) / list(data.stddev), label

    def augment(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        padded = tf.pad(image, [[data.aug_pad] * 2] * 2 + [[0, 0]])
        return tf.image.random_flip_left_right(tf.image.random_crop(padded, image.shape)), label

    shuffled = tf.data.Dataset.from_tensor_slices(training).shuffle(len(training[1])).repeat()
    batches = shuffled.map(normalize).map(augment).batch(data.global_batch_size).prefetch(2)
    scored = tf.data.Dataset.from_tensor_slices(test).map(normalize).batch(data.global_batch_size)
    steps = trainer.optimizer_config.learning_rate.stepwise
    rate = tf_keras.optimizers.schedules.PiecewiseConstantDecay(steps.boundaries, steps.values)
    model = build(config.task.losses.l2_weight_decay, norms.norm_momentum, norms.norm_epsilon)
    model.compile(
        tf_keras.optimizers.SGD(rate, trainer.optimizer_config.optimizer.sgd.momentum),
        tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        ["accuracy"],
    )
    history = model.fit(
        batches,
        epochs=trainer.train_steps // trainer.validation_interval,
        steps_per_epoch=trainer.validation_interval,
        validation_data=scored,
        verbose=2,
    )
    weights = sum(each.shape.num_elements() for each in model.trainable_variables)
    return weights, history.history["val_accuracy"]
