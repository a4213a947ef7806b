"""Builds a run's optimizer and its state, with or without a moving average."""

from typing import Any

import tensorflow as tf
import tf_keras
from official.core import config_definitions, train_utils
from official.modeling import performance
from official.modeling.optimization import ema_optimizer

from official_revnet.garden import garden_internals
from official_revnet.reversible.compat import keras_internals


def create(task: Any, config: config_definitions.ExperimentConfig, model: tf_keras.Model) -> Any:
    """Returns Model Garden's optimizer, with the variables of its moving average if it has one."""
    ema = config.trainer.optimizer_config.ema
    if ema and config.runtime.mixed_precision_dtype == "float16":
        bare = config.replace(runtime={"mixed_precision_dtype": None})
        inner = garden_internals.averaged_optimizer(train_utils.create_optimizer(task, bare))
        optimizer = _ScaledAverage(inner, config.runtime.loss_scale, **ema.as_dict())
    else:
        optimizer = train_utils.create_optimizer(task, config)
    if ema:
        optimizer.shadow_copy(model)
    return optimizer


def create_state(optimizer: Any, model: tf_keras.Model) -> None:
    """Makes the optimizer's slots. A step that made them as it was traced would be traced twice."""
    optimizer = without_average(optimizer)
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    keras_internals.build_optimizer(inner, model.trainable_variables)


def without_average(optimizer: Any) -> Any:
    """Returns the optimizer that a moving average wraps, or else `optimizer` itself."""
    is_average = isinstance(optimizer, ema_optimizer.ExponentialMovingAverage)
    return garden_internals.averaged_optimizer(optimizer) if is_average else optimizer


def state_variables(optimizer: Any) -> list[tf.Variable]:
    """Returns all of an optimizer's state. A moving average lists only its own."""
    variables = [*optimizer.variables(), *without_average(optimizer).variables()]
    return list({id(each): each for each in variables}.values())


def start_averages(optimizer: Any) -> None:
    """Sets each moving average to its weight. Model Garden starts them at zero."""
    for average, weight in garden_internals.averages(optimizer):
        average.assign(weight)


class _ScaledAverage(
    ema_optimizer.ExponentialMovingAverage, tf_keras.mixed_precision.LossScaleOptimizer
):
    """A moving average around loss scaling. Model Garden nests them the other way, and crashes.

    Tasks scale the loss, and trainers swap in the average, by the optimizer's type; so it is both.
    """

    def __init__(self, inner: Any, loss_scale: Any, **settings: Any) -> None:
        super().__init__(inner, **settings)
        self._scaled = performance.configure_optimizer(inner, True, loss_scale)

    def get_scaled_loss(self, loss: tf.Tensor) -> tf.Tensor:
        return self._scaled.get_scaled_loss(loss)

    def get_unscaled_gradients(self, grads: list[tf.Tensor]) -> list[tf.Tensor]:
        return self._scaled.get_unscaled_gradients(grads)

    def apply_gradients(self, grads_and_vars: Any, name: str | None = None) -> Any:
        result = self._scaled.apply_gradients(grads_and_vars, name)
        ema_optimizer.maybe_merge_call(self.update_average, tf.distribute.get_strategy())
        return result
