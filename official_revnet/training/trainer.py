"""Model Garden's trainer, with the little that it lacks."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import base_trainer
from official.modeling import optimization

from official_revnet import batches
from official_revnet.errors import InputError, Stopped
from official_revnet.files import manifest
from official_revnet.garden import inference, optimizers, quick_tracing
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs, kinds, validation
from official_revnet.hardware import devices
from official_revnet.training import drift, empty_batches, faults, seeding

_SLICE_SECONDS = 1.0


class Trainer(base_trainer.Trainer):
    """Checks its data, can be stopped within a loop, logs drift and honours XLA on a CPU too.

    Attributes:
      on_progress: Called about once a second with the step and this worker's recent mean loss.
      on_validating: Called with the number of batches that an evaluation has done, from 0.
      after_first_step: Called with that step's error, or None. It may raise another.
      stopping: The signal that any worker has had, as all of them agree, or 0.
    """

    def __init__(
        self, config: Any, step: TrainStep, input_threads: int | None = None, **kwargs: Any
    ) -> None:
        self._input_threads = input_threads
        self.pipelines: dict[str, inputs.Pipeline] = {}
        super().__init__(config, step.task, step.model, step.optimizer, **kwargs)
        self._step = step
        if kwargs.get("train"):
            self._check_batch()
        for pipeline in self.pipelines.values():
            pipeline.check_first_records()
        validation.use_own_scorer(self.task)
        self._drift = drift.Monitor(self.model)
        if kwargs.get("train"):
            optimizers.create_state(self.optimizer, self.model)
        self._compiles = devices.compiles(config.runtime)
        self._network = inference.CompiledNetwork(config.task, self.model)
        self.stop_request = faults.StopRequest()
        self.stopping = 0
        self.is_evaluating = False
        self.on_progress: Callable[[int, float], None] = lambda step, loss: None
        self.on_validating: Callable[[int], None] = lambda batches: None
        self.after_first_step: Callable[[Exception | None], None] | None = None
        self._slice_steps, self._batches_validated, self._needs_autograph = 1, 0, False

    @property
    def step(self) -> int:
        return int(self._local(self.global_step))

    def distribute_dataset(self, _: Any, params: Any) -> Any:
        """Distributes a checked pipeline. That calls the task's `build_inputs` by itself."""
        key = "train_data" if params is self.config.task.train_data else "validation_data"
        if (prepared := manifest.beside(params.get("input_path"))) and prepared.originals:
            raise InputError(
                f"task.{key} refers to large images in their own files, which needs "
                "task.model.scans. Set that, or prepare the data with a larger --downsample."
            )
        pipeline = self.pipelines[key] = inputs.Pipeline(self.task, key, self._input_threads)

        def build(input_context: tf.distribute.InputContext) -> tf.data.Dataset:
            if key == "validation_data":
                # Each worker scores everything: detection metrics are not merged across workers,
                # and shares of unequal length would leave some waiting for others.
                replicas = input_context.num_replicas_in_sync
                input_context = tf.distribute.InputContext(num_replicas_in_sync=replicas)
            return pipeline.build(input_context)

        return super().distribute_dataset(build)

    def train(self, num_steps: tf.Tensor) -> Any:
        return self._tracing_bad_records("train_data", super().train, num_steps)

    def create_train_loop_fn(self) -> Callable[[Any, tf.Tensor], None]:
        """Runs a loop, which may last an epoch, in slices: Python sees signals only between."""
        quick_loop, converted_loop = super().create_train_loop_fn(), super().create_train_loop_fn()

        def loop_with_autograph(iterator: Any, steps: tf.Tensor) -> None:
            self._needs_autograph = True
            converted_loop(iterator, steps)

        loop = quick_tracing.with_fallback(quick_loop, loop_with_autograph)

        def loop_in_slices(iterator: Any, num_steps: tf.Tensor) -> None:
            left, diverged = int(num_steps), False
            while left and not self.stopping and not diverged:
                steps, start = min(left, self._slice_steps), time.monotonic()
                with self._reporting_first_step(), seeding.compiling(self._compiles):
                    loop(iterator, tf.constant(steps))
                    self.join()
                loss = float(
                    self._local(self.train_loss.total) / self._local(self.train_loss.count)
                )
                seconds, diverged = self._agree([time.monotonic() - start, not math.isfinite(loss)])
                fitting = int(steps * _SLICE_SECONDS / seconds)
                self._slice_steps = min(max(fitting, 1), 2 * self._slice_steps)
                left -= steps
                self.on_progress(self.step, loss)

        return loop_in_slices

    def train_step(self, iterator: Any) -> None:
        own = dataclasses.replace(self._step, metrics=self.train_metrics)

        def step(batch: Any) -> tf.Tensor:
            return own(batch)

        if not self._needs_autograph:
            step = tf.autograph.experimental.do_not_convert(step)
        if self._compiles:
            step = tf.function(step, jit_compile=True)

        def replica_step(batch: Any) -> None:
            self.train_loss.update_state(step(batch))
            self.global_step.assign_add(1)

        options = base_trainer.get_runtime_options(self.config)
        self.strategy.run(replica_step, (self.next_train_inputs(iterator),), options=options)

    def train_loop_end(self) -> dict[str, Any]:
        return {**super().train_loop_end(), **self._drift.collect()}

    def evaluate(self, num_steps: tf.Tensor) -> Any:
        self.is_evaluating = True
        try:
            logs = self._tracing_bad_records("validation_data", super().evaluate, num_steps)
        except Exception:
            if isinstance(self.optimizer, optimization.ExponentialMovingAverage):
                self.optimizer.swap_weights()  # What is saved next must be the trained weights.
            raise
        self.is_evaluating = False
        return logs

    def eval_begin(self) -> None:
        super().eval_begin()
        self._batches_validated = 0
        self.on_validating(0)
        for metric in self._metrics_of_task():
            metric.reset_state()

    def eval_step(self, iterator: Any) -> Any:
        metrics = [*self._metrics_of_task(), *self.validation_metrics]

        def replica_step(batch: Any, stand_in: Any) -> Any:
            with empty_batches.filled(batch, stand_in, metrics) as examples:
                logs = self.task.validation_step(examples, self.model, self.validation_metrics)
            size = empty_batches.size_of(batch)
            self.validation_loss.update_state(logs.get(self.task.loss, 0), sample_weight=size)
            return logs, size

        shares = self.next_eval_inputs(iterator)[0]
        arguments = (shares, empty_batches.stand_in(self.strategy, shares))
        with self._network.in_use() if self._compiles else contextlib.nullcontext():
            outputs = self.strategy.run(replica_step, arguments)
        return self.strategy.experimental_local_results(outputs)

    def eval_reduce(self, state: Any = None, step_outputs: Any = None) -> Any:
        self._count_validation_batch()
        kind = kinds.find(self.config.task)
        if state is None and kind and kind.forgets_first_batch:
            state = {"begun": True}
        return super().eval_reduce(state, empty_batches.without_stand_ins(step_outputs))

    def eval_end(self, aggregated_logs: Any = None) -> dict[str, Any]:
        self.join()
        scored = round(float(self.validation_loss.count.numpy()) / devices.workers(self.strategy))
        if not scored:
            raise InputError(
                "No validation example was scored: there are fewer than one batch. Set "
                "task.validation_data.drop_remainder to false."
            )
        # A task that scores tiles gives its own count, of images.
        return {"examples": scored, **super().eval_end(aggregated_logs)}

    def _check_batch(self) -> None:
        batch, slices = self.config.task.train_data.global_batch_size, self._step.slices
        replicas = self.strategy.num_replicas_in_sync
        if problem := batches.find_uneven_split("train_data", batch, replicas, slices):
            raise InputError(problem)

    def _count_validation_batch(self) -> None:
        """Reports one more, and ends the evaluation if any worker has had a signal."""
        self._batches_validated += 1
        self.on_validating(self._batches_validated)
        self._agree([])
        if self.stopping:
            raise Stopped(self.stopping)

    @contextlib.contextmanager
    def _reporting_first_step(self) -> Iterator[None]:
        report, self.after_first_step = self.after_first_step or (lambda error: None), None
        try:
            yield
        except tf.errors.OpError as error:
            report(error)
            raise
        report(None)

    def _metrics_of_task(self) -> list[tf_keras.metrics.Metric]:
        return [
            each for each in vars(self.task).values() if isinstance(each, tf_keras.metrics.Metric)
        ]

    def _local(self, variable: tf.Variable) -> Any:
        return self.strategy.experimental_local_results(variable)[0].numpy()

    def _agree(self, values: Sequence[float]) -> list[Any]:
        """Returns the largest of each value among the workers, and settles `stopping`."""
        own = [self.stop_request.signal_number, *values]
        stopping, *largest = devices.from_all_workers(self.strategy, own).max(0).tolist()
        self.stopping = int(stopping)
        return largest

    def _tracing_bad_records(self, key: str, run: Callable[..., Any], steps: tf.Tensor) -> Any:
        try:
            return run(steps)
        except tf.errors.OpError as error:
            if inputs.is_from_pipeline(error):
                self.pipelines[key].check_every_record()
            raise
