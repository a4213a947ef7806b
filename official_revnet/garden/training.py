"""One run of an experiment, on Model Garden's runner and Orbit's controller."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import config_definitions, task_factory, train_lib, train_utils
from official.modeling import performance
from official.vision.utils import summary_manager

from official_revnet.errors import InputError
from official_revnet.garden import devices, drift, model_dirs, progress, trainer

MODES = ("train", "eval", "train_and_eval", "train_and_post_eval", "continuous_eval")
_HEADLINE_METRICS = ("accuracy", "top_5_accuracy", "AP", "AP50", "mask_AP", "mean_iou")


class Run:
    """Building it checks the config and the data; only `execute` writes to `model_dir`."""

    def __init__(
        self,
        experiment: str,
        config: config_definitions.ExperimentConfig,
        mode: str,
        model_dir: str,
        display: progress.Progress,
    ) -> None:
        if mode not in MODES:
            raise InputError(f"Model Garden has no mode {mode}. Choose from: {', '.join(MODES)}.")
        self._config, self._mode, self._model_dir = config, mode, model_dir
        self._experiment, self._display = experiment, display
        self._trains, self._evaluates = "train" in mode, "eval" in mode
        self._metrics: dict[str, Any] = {}

        if config.runtime.mixed_precision_dtype:
            performance.set_mixed_precision_policy(config.runtime.mixed_precision_dtype)
        self._strategy = devices.create_strategy(config.runtime)
        with self._strategy.scope():
            self._task = task_factory.get_task(config.task, logging_dir=model_dir)
            self._trainer = train_utils.create_trainer(
                config,
                self._task,
                train=self._trains,
                evaluate=self._evaluates,
                checkpoint_exporter=train_utils.maybe_create_best_ckpt_exporter(config, model_dir),
                trainer_cls=trainer.Trainer,
            )

    def execute(self, async_checkpointing: bool = False) -> dict[str, Any]:
        """Returns the last evaluation, if there was one."""
        config, display = self._config, self._display
        if self._trains:
            names = model_dirs.class_names_beside(config.task.train_data)
            description = model_dirs.Description(self._experiment, config, names)
            model_dirs.write(self._model_dir, description)
        runner = train_lib.OrbitExperimentRunner(
            self._strategy,
            self._task,
            self._mode,
            config,
            self._model_dir,
            trainer=self._trainer,
            train_actions=[
                lambda logs: display.loop_ended(float(logs["training_loss"])),
                drift.Warner(display.say),
            ],
            eval_actions=[self._record_evaluation],
            eval_summary_manager=summary_manager.maybe_build_eval_summary_manager(
                config, self._model_dir
            ),
            enable_async_checkpointing=async_checkpointing,
        )
        if step := self._trainer.peek()[0]:
            display.say(f"Restored the checkpoint of step {step}.")
        if self._trains:
            batch = config.task.train_data.global_batch_size
            display.start(self._trainer.peek, config.trainer.train_steps, batch)
        try:
            runner.run()
            if self._mode == "train_and_eval" and not self._metrics:  # No step was left to train.
                with self._strategy.scope():
                    runner.controller.evaluate(config.trainer.validation_steps)
        finally:
            display.stop()
        train_utils.save_gin_config(self._mode, self._model_dir)

        results = _headline(self._metrics)
        if peak := devices.peak_bytes(config.runtime):
            results.append(f"peak memory {peak / 2**20:,.0f} MiB")
        display.say(" | ".join([f"Finished at step {self._trainer.peek()[0]}", *results]))
        return self._metrics

    def _record_evaluation(self, logs: Mapping[str, Any]) -> None:
        step = self._trainer.peek()[0]
        scalars = {name: float(value) for name, value in logs.items() if _is_number(value)}
        self._metrics = {"step": step, **scalars}
        self._display.paused()
        self._display.say(" | ".join([f"evaluation at step {step}", *_headline(self._metrics)]))
        model_dirs.write_json(self._model_dir, "metrics.json", self._metrics)


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu"


def _headline(metrics: Mapping[str, float]) -> list[str]:
    names = [name for name in (*_HEADLINE_METRICS, "validation_loss") if name in metrics]
    return [f"{name} {metrics[name]:.4f}" for name in names]
