"""The one train step. Training runs it, `revnet check` takes its gradients, `plan` traces it."""

import dataclasses
from typing import Any

import tensorflow as tf
from official.core import config_definitions, task_factory

from official_revnet.garden import devices, optimizers
from official_revnet.garden.storage import pretrained


@dataclasses.dataclass
class TrainStep:
    """One update of `model` from one replica's share of a batch."""

    task: Any
    model: Any
    optimizer: Any
    metrics: list[Any]

    @classmethod
    def of(cls, config: config_definitions.ExperimentConfig, log_dir: str = "") -> "TrainStep":
        """Sets the config's precision, and builds its parts in the current strategy's scope.

        The model does not get its `pretrained` weights here.
        """
        devices.set_precision(config.runtime)
        task = task_factory.get_task(pretrained.without_weights(config).task, logging_dir=log_dir)
        model = task.build_model()
        optimizer = optimizers.create(task, config, model)
        return cls(task, model, optimizer, task.build_metrics(training=True))

    def __call__(self, batch: Any) -> tf.Tensor:
        """Returns the loss."""
        return self.task.train_step(batch, self.model, self.optimizer, self.metrics)[self.task.loss]

    def function(self, jit_compile: bool = False) -> Any:
        """A new `tf.function` of the step, which has yet to be traced."""
        return tf.function(lambda batch: self(batch), jit_compile=jit_compile or None)
