"""Model Garden's trainer, with the little that it lacks."""

from typing import Any

import tensorflow as tf
from official.core import base_trainer

from official_revnet.garden import drift


class Trainer(base_trainer.Trainer):
    """Honours `runtime.enable_xla` on a CPU too, logs drift, and can be watched from a thread."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drift = drift.Monitor(self.model)

    def train_loop_end(self) -> dict[str, Any]:
        return {**super().train_loop_end(), **self._drift.collect()}

    def train_step(self, iterator: Any) -> None:
        runtime = self.config.runtime
        step = self.task.train_step
        if runtime.enable_xla and runtime.distribution_strategy != "tpu":
            step = tf.function(step, jit_compile=True)

        def replica_step(inputs: Any) -> None:
            logs = step(inputs, self.model, self.optimizer, self.train_metrics)
            self.train_loss.update_state(logs[self.task.loss])
            self.global_step.assign_add(1)

        options = base_trainer.get_runtime_options(self.config)
        self.strategy.run(replica_step, (self.next_train_inputs(iterator),), options=options)

    def peek(self) -> tuple[int, float | None]:
        """The step, and the mean loss so far in this loop. Reads one local replica only."""
        step, total, count = (
            self.strategy.experimental_local_results(variable)[0].numpy()
            for variable in (self.global_step, self.train_loss.total, self.train_loss.count)
        )
        return int(step), float(total / count) if count else None
