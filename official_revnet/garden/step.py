"""The one train step. Training runs it, `revnet check` takes its gradients, `plan` traces it."""

import copy
import dataclasses
from typing import Any

import tensorflow as tf
from official.core import config_definitions, task_factory

from official_revnet import batches
from official_revnet.garden import (
    accumulation,
    backbones,
    float32_boxes,
    optimizers,
    pretrained,
    weight_decay,
)
from official_revnet.garden.fields import trainer_fields
from official_revnet.hardware import devices, gpus


@dataclasses.dataclass
class TrainStep:
    """One update of `model` from one replica's share of a batch.

    Attributes:
      slices: The share goes through the network in this many parts.
      syncs_norms: Whether the norms exchange their statistics between replicas.
      further_state: Other variables for `release` to empty.
    """

    task: Any
    model: Any
    optimizer: Any
    metrics: list[Any]
    slices: int = 1
    syncs_norms: bool = False
    further_state: list[tf.Variable] = dataclasses.field(default_factory=list)

    @classmethod
    def build(cls, config: config_definitions.ExperimentConfig, log_dir: str = "") -> "TrainStep":
        """Sets the config's precision, and builds its parts in the current strategy's scope.

        The model does not get its `pretrained` weights here.
        """
        backbone = backbones.find(config)
        backbone.check_config()
        gpus.check_usable()
        devices.set_precision(config.runtime)
        # The builder of a ViT writes to its config, which a rerun would then take for another.
        task_config = copy.deepcopy(pretrained.without_weights(config).task)
        task = task_factory.get_task(task_config, logging_dir=log_dir)
        model = task.build_model()
        backbone.configure(model)
        float32_boxes.apply_to(model)
        optimizer = optimizers.create(task, config, model)
        metrics, slices = task.build_metrics(training=True), trainer_fields.slices_of(config)
        return cls(task, model, optimizer, metrics, slices, syncs_norms(config))

    def __call__(self, batch: Any) -> tf.Tensor:
        """Updates the weights, and returns the loss."""
        if self.slices == 1:
            return self._run_task(batch, self.optimizer)
        loss, pairs = self.gradients(batch)
        self.optimizer.apply_gradients(pairs)
        return loss

    def gradients(self, batch: Any) -> tuple[tf.Tensor, accumulation.Pairs]:
        """Returns the loss, and each gradient with its variable, without applying them."""
        if self.slices == 1:
            return accumulation.capture_gradients(self._run_task, batch, self.optimizer)
        # Except on a TPU, replicas cannot meet inside a loop.
        strategy = tf.distribute.get_strategy()
        meets = self.syncs_norms and strategy.num_replicas_in_sync > 1
        unrolled = meets and not isinstance(strategy, tf.distribute.TPUStrategy)
        weights = self.model.trainable_variables
        return accumulation.average_gradients(
            self._run_task, batch, self.optimizer, weights, self.slices, unrolled
        )

    def function(self, jit_compile: bool = False) -> Any:
        """Returns a new `tf.function` of the step, which has yet to be traced."""
        return tf.function(lambda batch: self(batch), jit_compile=jit_compile or None)

    def release(self) -> None:
        """Empties the weights and the optimizer's state, which must not be used afterwards.

        Dropping them would free nothing: TensorFlow keeps every traced custom gradient for good.
        """
        state = *optimizers.state_variables(self.optimizer), *self.further_state
        for variable in (*self.model.variables, *state):
            for local in self.model.distribute_strategy.experimental_local_results(variable):
                with tf.device(local.device):
                    empty = tf.zeros([0], local.dtype)
                    tf.raw_ops.AssignVariableOp(resource=local.handle, value=empty)

    def _run_task(self, batch: Any, optimizer: Any) -> tf.Tensor:
        with weight_decay.added_last():
            logs = self.task.train_step(batch, self.model, optimizer, self.metrics)
        return logs[self.task.loss]


def syncs_norms(config: config_definitions.ExperimentConfig) -> bool:
    return bool((config.task.model.get("norm_activation") or {}).get("use_sync_bn"))


def images_per_norm(config: config_definitions.ExperimentConfig, replicas: int) -> int:
    batch, slices = config.task.train_data.global_batch_size, trainer_fields.slices_of(config)
    return batches.images_per_norm(batch, replicas, slices, syncs_norms(config))
