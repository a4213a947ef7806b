"""The trainer's loops for a classifier that scans. They run on the host, an image at a time."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from official_revnet import batches, errors
from official_revnet.errors import InputError
from official_revnet.garden.step import TrainStep
from official_revnet.hardware import devices
from official_revnet.scanning import scanner
from official_revnet.training import scan_inputs, scan_step, seeding, trainer

SKIPPED = "skipped_windows"


class _Interrupted(Exception):
    """A signal has come in the middle of an image."""


class ScanTrainer(trainer.Trainer):
    """A step that a signal interrupts is dropped, so a stop never waits for a whole slide."""

    def __init__(
        self, config: Any, step: TrainStep, input_threads: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(config, step, input_threads, **kwargs)
        own = dataclasses.replace(step, metrics=self.train_metrics if kwargs.get("train") else [])
        settings = {"threads": input_threads, "go_on": self._go_on}
        self._scans = scan_step.ScanStep(
            own, scan_step.settings_for(config, self.model, **settings)
        )
        self._note_loss = tf.function(self._note_loss_on_replicas, autograph=False)

    def distribute_dataset(self, _: Any, params: Any) -> Any:
        """Returns this worker's examples. Its devices share each image, window by window."""
        if params is not self.config.task.train_data:
            examples = scan_inputs.Examples(self.config.task, "validation_data")
            examples.labels()  # A bad record would otherwise show only after the training.
            return examples
        workers = devices.workers(self.strategy)
        share = devices.index_of_worker(self.strategy), workers
        return scan_inputs.Examples(self.config.task, "train_data").for_training(*share)

    def create_train_loop_fn(self) -> Callable[[Any, tf.Tensor], None]:
        count = self.config.task.train_data.global_batch_size // devices.workers(self.strategy)

        def loop(examples: Iterator[scan_inputs.Example], num_steps: tf.Tensor) -> None:
            losses = []
            for _ in range(int(num_steps)):
                with self._reporting_first_step():
                    loss = self._unless_stopped(
                        self._scans.add, itertools.islice(examples, count), count
                    )
                # The workers must agree first, since applying the gradients makes them meet.
                (diverged,) = self._agree([loss is not None and not math.isfinite(loss)])
                if self.stopping:
                    return
                self._scans.apply()
                self._note_loss(self.train_loss, tf.constant(loss), 1)
                losses.append(loss)
                self.on_progress(self.step, sum(losses) / len(losses))
                if diverged:
                    return

        return loop

    def create_eval_loop_fn(self, has_state: bool) -> Callable[..., Any]:
        score = self._scans.scorer(self.validation_metrics)
        batch = self.config.task.validation_data.global_batch_size

        def loop(examples: Iterator[Any], num_steps: tf.Tensor, state: Any, **_: Any) -> Any:
            self._scans.tally = scanner.Tally()
            most = int(num_steps) * batch if num_steps > 0 else None
            for example in itertools.islice(examples, most):
                logs = self._unless_stopped(score, example)
                self._count_validation_batch()
                self._note_loss(self.validation_loss, logs[self.task.loss], 0)
                state = self.task.aggregate_logs(state, logs)
            return state

        return loop

    def eval_end(self, aggregated_logs: Any = None) -> dict[str, Any]:
        return super().eval_end(aggregated_logs) | {SKIPPED: self._scans.tally.skipped_share}

    def _check_batch(self) -> None:
        batch, workers = (
            self.config.task.train_data.global_batch_size,
            devices.workers(self.strategy),
        )
        if problem := batches.find_uneven_split("train_data", batch, workers):
            raise InputError(problem)

    def _note_loss_on_replicas(self, mean: Any, loss: tf.Tensor, steps: int) -> None:
        """Counts one loss for this worker, and so many steps."""
        share = devices.workers(self.strategy) / self.strategy.num_replicas_in_sync

        def on_replica() -> None:
            mean.update_state(loss, sample_weight=share)
            self.global_step.assign_add(steps)

        self.strategy.run(on_replica)

    def _go_on(self) -> None:
        if self.stop_request.signal_number:
            raise _Interrupted

    def _unless_stopped(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns None if a signal interrupts it."""
        try:
            with errors.naming_damaged_images(), seeding.compiling(self._compiles):
                return function(*arguments)
        except _Interrupted:
            return None
