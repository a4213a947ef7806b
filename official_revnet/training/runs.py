"""One run of an experiment, on Model Garden's runner and Orbit's controller."""

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import config_definitions, train_utils
from official.vision.utils import summary_manager

from official_revnet.errors import InputError, Stopped
from official_revnet.files import manifest, resnet_weights
from official_revnet.garden import devices, garden_internals
from official_revnet.garden.step import TrainStep
from official_revnet.garden.storage import best, checkpoints, class_names, model_dirs, pretrained
from official_revnet.modeling.resnet import building
from official_revnet.training import (
    advice,
    budget,
    curves,
    drift,
    faults,
    progress,
    reruns,
    resuming,
    seeding,
    trainer,
)

MODES = ("train", "eval", "train_and_eval", "train_and_post_eval", "continuous_eval")
_HEADLINE_METRICS = ("accuracy", "top_5_accuracy", "AP", "AP50", "mask_AP", "mean_iou")


@dataclasses.dataclass(frozen=True)
class Request:
    experiment: str
    config: config_definitions.ExperimentConfig
    mode: str
    model_dir: str
    async_checkpointing: bool = False
    memory: budget.Memory | None = None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise InputError(f"There is no mode {self.mode}. Choose from: {', '.join(MODES)}.")
        if self.config.trainer.get("patience") and self.trains and self.mode != "train_and_eval":
            raise InputError("Patience needs evaluations. Use --mode=train_and_eval, or remove it.")
        if self.memory and not self.trains:
            raise InputError(
                "--memory is for training. To evaluate in less memory, lower "
                "task.validation_data.global_batch_size."
            )

    @property
    def trains(self) -> bool:
        return "train" in self.mode


def run(request: Request, display: progress.Progress, before_writing: Callable[[], None]) -> None:
    """The chief calls `before_writing` once everything has been checked."""
    runtime = request.config.runtime
    strategy = devices.create_strategy(runtime)
    is_chief = strategy.extended.should_checkpoint if devices.workers(strategy) > 1 else True
    with contextlib.ExitStack() as stack:
        scratch_dir = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(faults.explained(request.model_dir, devices.workers(strategy) > 1))
        if request.trains and is_chief:
            stack.enter_context(reruns.exclusive(request.model_dir))
        within = budget.Budget(request.memory, runtime, strategy) if request.memory else None
        start = functools.partial(_Run, request, strategy, within, display, is_chief, scratch_dir)
        current = start()
        if is_chief:
            before_writing()
        hardware = devices.describe(runtime, strategy.num_replicas_in_sync)
        display.say(f"{request.experiment}: {request.mode} on {hardware}, in {request.model_dir}")
        if runtime.tpu and runtime.distribution_strategy != "tpu":
            display.say("warning: no TPU is used unless runtime.distribution_strategy is tpu.")
        while True:
            try:
                return current.execute()
            except budget.Exceeded:
                display.say("The first step did not fit. Starting again with leaner settings.")
            current.release()
            current = start()


class _Run:
    def __init__(
        self,
        request: Request,
        strategy: tf.distribute.Strategy,
        within: budget.Budget | None,
        display: progress.Progress,
        is_chief: bool,
        scratch_dir: str,
    ) -> None:
        self._request, self._display, self._is_chief = request, display, is_chief
        self._metrics: dict[str, Any] = {}
        step = self._step_to_resume(strategy)
        if step is None:
            config, published = pretrained.fetch(request.config, display.out)
        else:
            stored = model_dirs.stored_params(request.model_dir)
            config, published = pretrained.as_recorded(request.config, stored), None
            reruns.refuse_other_network(request.model_dir, config, request.trains)
        for warning in pretrained.warnings(config):
            display.say(warning)
        self._names = class_names.find_agreed_names(
            config, request.model_dir, step is not None, request.mode
        )
        config = within.fit(config, "eval" in request.mode, display.say) if within else config
        self._request = dataclasses.replace(request, config=config)
        with strategy.scope():
            self._build(step, published, scratch_dir)
        self._trainer.after_first_step = within.check_first_step if within else None

    def _build(
        self, step: int | None, published: resnet_weights.Weights | None, scratch_dir: str
    ) -> None:
        request, config, display = self._request, self._request.config, self._display
        own_dir = request.model_dir if self._is_chief else scratch_dir
        seeding.seed(config, step or 0)
        self._best = _keeper_of_best(self._request, own_dir)
        # Mask R-CNN leaves its validation annotations in the logging folder, and never renews them.
        train_step = TrainStep.build(config, scratch_dir)
        self.release = train_step.release
        if published:
            building.assign(published, train_step.model.backbone)
            name = config.task.model.backbone.revnet.pretrained
            display.say(f"Loaded the backbone from {name}, revision {published.revision}.")
        self._trainer = trainer.Trainer(
            config,
            train_step,
            train=request.trains,
            evaluate="eval" in request.mode,
            checkpoint_exporter=self._best,
        )
        self._trainer.on_progress = display.update
        if request.trains:
            for warning in advice.warnings_for_run(config, self._trainer.pipelines["train_data"]):
                display.say(warning)
        saves_to = own_dir if request.trains else scratch_dir
        self._runner = garden_internals.Runner(
            self._trainer.strategy,
            train_step.task,
            request.mode,
            config,
            own_dir,
            manager=resuming.Manager(self._trainer, request.model_dir, saves_to, step, display.say),
            trainer=self._trainer,
            train_actions=[self._end_if_need_be, drift.Warner(config.runtime, display.say)],
            eval_actions=[self._record_evaluation],
            eval_summary_manager=summary_manager.maybe_build_eval_summary_manager(config, own_dir),
            enable_async_checkpointing=request.async_checkpointing,
        )

    def _step_to_resume(self, strategy: tf.distribute.Strategy) -> int | None:
        request = self._request
        step = checkpoints.newest_step(request.model_dir, self._display.say)
        if np.ptp(devices.from_all_workers(strategy, [-1 if step is None else step])):
            raise InputError(
                f"The workers find different checkpoints in {request.model_dir}. Give all of them "
                "one --model_dir on a shared file system."
            )
        if step is not None:
            checkpoints.refuse_garden_revnet(checkpoints.path_of(request.model_dir, step))
        elif request.mode == "eval" and not request.config.task.init_checkpoint:
            raise InputError(
                f"{request.model_dir} has no checkpoint to evaluate. Train first, or give the "
                "--model_dir of a trained run."
            )
        elif request.mode == "eval" and request.config.task.get("init_checkpoint_modules") != "all":
            raise InputError(
                f"{request.model_dir} has no checkpoint, and init_checkpoint gives only part of "
                "the network. Train first, or set task.init_checkpoint_modules to all."
            )
        return step

    def execute(self) -> None:
        request, config, display = self._request, self._request.config, self._display
        if request.trains:
            if self._is_chief:
                mean = getattr(self._trainer.task, "mean_image", None)
                params = config.as_dict()
                model_dirs.write(request.model_dir, request.experiment, params, self._names, mean)
            batch = config.task.train_data.global_batch_size
            display.start(self._trainer.step, config.trainer.train_steps, batch)
        try:
            if request.mode == "continuous_eval":  # Mostly waiting, and with nothing to save.
                self._runner.run()
            else:
                self._run_until_stopped()
        finally:
            display.stop()
        if self._is_chief:
            train_utils.save_gin_config(request.mode, request.model_dir)
        if self._is_chief and request.trains:
            folders = ["train", config.trainer.validation_summary_subdir]
            curves.plot(request.model_dir, folders, _HEADLINE_METRICS)
        if self._best and self._best.step not in (None, self._trainer.step):
            scores = _headline(self._best.best_ckpt_logs)
            display.say(" | ".join([f"The best checkpoint is of step {self._best.step}", *scores]))
        results = _headline(self._metrics)
        if peak := devices.peak_bytes(config.runtime):
            results.append(f"peak memory {peak / 2**20:,.0f} MiB")
        display.say(" | ".join([f"Finished at step {self._trainer.step}", *results]))

    def _run_until_stopped(self) -> None:
        request, controller = self._request, self._runner.controller
        try:
            with self._trainer.stop_request.listening():
                if request.mode == "train_and_eval":
                    with self._trainer.strategy.scope():
                        self._train_and_evaluate()
                else:
                    self._runner.run()
        except Exception as error:
            # A fault in evaluation must not cost the training since the last save.
            if request.trains and (isinstance(error, Stopped) or self._trainer.is_evaluating):
                with self._trainer.strategy.scope():
                    controller.save_checkpoint()
                self._runner.checkpoint_manager.sync()
                self._display.stop()
                self._display.say(
                    f"Saved step {self._trainer.step} in {request.model_dir}. Run the same "
                    "command to resume."
                )
            raise

    def _train_and_evaluate(self) -> None:
        """Evaluates at each multiple of the interval, and stops early if patience runs out."""
        settings, controller = self._request.config.trainer, self._runner.controller
        interval = settings.validation_interval or settings.train_steps
        patience = settings.get("patience") or math.inf
        while (step := self._trainer.step) < settings.train_steps:
            improved_at = self._best.improved_at if self._best else None
            if improved_at is not None and step - improved_at >= patience * interval:
                self._display.say(f"Stopping early: no better score since step {improved_at}.")
                break
            until = min((step // interval + 1) * interval, settings.train_steps)
            controller.train(until, checkpoint_at_completion=False)
            controller.evaluate(settings.validation_steps)
        controller.save_checkpoint()
        self._runner.checkpoint_manager.sync()
        if not self._metrics:  # Nothing was left to train.
            controller.evaluate(settings.validation_steps)

    def _end_if_need_be(self, logs: Mapping[str, Any]) -> None:
        loss, settings = float(logs["training_loss"]), self._request.config.trainer
        if not math.isfinite(loss) and settings.recovery_max_trials <= 0:
            raise faults.diverged(f"the loss is {loss}", self._trainer.step)
        if self._trainer.stopping:
            raise Stopped(self._trainer.stopping)

    def _record_evaluation(self, logs: Mapping[str, Any]) -> None:
        step = self._trainer.step
        scalars = model_dirs.numbers_in(logs)
        self._metrics = {"step": step, **scalars}
        self._display.paused()
        title = f"evaluation of {scalars['examples']:,} examples at step {step}"
        self._display.say(" | ".join([title, *_headline(self._metrics)]))
        if self._is_chief:
            model_dirs.write_json(self._request.model_dir, "metrics.json", self._metrics)


def _keeper_of_best(request: Request, own_dir: str) -> best.Keeper | None:
    settings, data = request.config.trainer, request.config.task.validation_data
    # Scoring such a run on other data must not change what it serves.
    serves_best = model_dirs.data_checksum(request.model_dir) is not None
    if not best.is_wanted(settings) or (request.mode == "eval" and serves_best):
        return None
    prepared = manifest.beside(data.input_path)
    return best.Keeper(
        settings, request.model_dir, own_dir, prepared.checksum if prepared else None
    )


def _headline(metrics: Mapping[str, float]) -> list[str]:
    names = [name for name in _HEADLINE_METRICS if name in metrics]
    # Tasks that compute no validation loss report 0.
    names += ["validation_loss"] if metrics.get("validation_loss") else []
    return [f"{name} {metrics[name]:.4f}" for name in names]
