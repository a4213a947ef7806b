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

from official_revnet import errors
from official_revnet.config import single_images
from official_revnet.errors import InputError, Stopped
from official_revnet.files import manifest
from official_revnet.garden import garden_internals, pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import counting
from official_revnet.hardware import devices, precision
from official_revnet.runs import (
    best,
    checkpoints,
    class_names,
    curves,
    history,
    layering,
    locking,
    model_dirs,
    recording,
    reruns,
    resuming,
    thresholds,
)
from official_revnet.scoring import coco_scores
from official_revnet.training import (
    advice,
    budget,
    drift,
    faults,
    head_start,
    progress,
    scan_trainer,
    seeding,
    trainer,
)

MODES = ("train", "eval", "train_and_eval", "train_and_post_eval", "continuous_eval")
_HEADLINE_METRICS = (
    "accuracy",
    "top_5_accuracy",
    "balanced_accuracy",
    "auc",
    "AP",
    "AP50",
    "mask_AP",
    "mean_iou",
)


@dataclasses.dataclass(frozen=True)
class Request:
    """What to run.

    Attributes:
      files: What the config files said, for the run to remember.
      chosen: The dotted keys that the user has set, and `--learning_rate` if that was given.
      owns_process: Whether the process exists for this run alone.
      chose_precision: Whether the devices decided the precision, since nothing named one.
    """

    experiment: str
    config: config_definitions.ExperimentConfig
    mode: str
    model_dir: str
    async_checkpointing: bool = False
    memory: budget.Memory | None = None
    files: layering.FileSettings = dataclasses.field(default_factory=dict)
    chosen: frozenset[str] = frozenset()
    owns_process: bool = False
    chose_precision: bool = False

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


def run(
    request: Request, display: progress.Progress, before_writing: Callable[[], None]
) -> dict[str, Any]:
    """Returns the last evaluation. The chief calls `before_writing` once all has been checked."""
    runtime = request.config.runtime
    strategy = devices.create_strategy(runtime)
    is_chief = strategy.extended.should_checkpoint if devices.workers(strategy) > 1 else True
    with contextlib.ExitStack() as stack:
        scratch_dir = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(faults.explained(request.model_dir, devices.workers(strategy) > 1))
        if request.trains and is_chief:
            stack.enter_context(locking.exclusive(request.model_dir))
        stack.enter_context(display.status)
        within = budget.Budget(request.memory, runtime, strategy) if request.memory else None
        start = functools.partial(_Run, request, strategy, within, display, is_chief, scratch_dir)
        devices.reset_peak(runtime)
        current = start()
        if not request.owns_process and devices.workers(strategy) == 1:
            stack.callback(lambda: current.release())
        if is_chief:
            before_writing()
        hardware = devices.describe(runtime, strategy.num_replicas_in_sync)
        display.say(f"{request.experiment}: {request.mode} on {hardware}, in {request.model_dir}")
        display.say(current.describe_precision())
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
        stored = None if step is None else model_dirs.stored_params(request.model_dir)
        if step is None:
            config, published = pretrained.fetch(request.config, display.out)
        else:
            config, published = pretrained.as_recorded(request.config, stored), None
            config = head_start.as_recorded(config, stored)
            reruns.refuse_other_network(request.model_dir, config, request.trains)
        if stored and request.chose_precision:  # Model Garden's own trainer began this run.
            own = (stored.get("runtime") or {}).get("mixed_precision_dtype")
            config = config.replace(runtime={"mixed_precision_dtype": own})
            request = dataclasses.replace(request, chose_precision=False)
        for warning in pretrained.warnings(config):
            display.say(warning)
        names = class_names.find_agreed_names(
            config, request.model_dir, step is not None, request.mode
        )
        if within:
            display.status.begin("tracing the step, to fit it to the memory")
            if step is not None:
                given = request.chosen.difference(*request.files.values())
                config = within.release(config, history.read(request.model_dir).forced, given)
            config = within.fit(config, "eval" in request.mode, display.say)
        if request.trains:
            config = single_images.freeze_norms_if_needed(
                config, strategy.num_replicas_in_sync, request.chosen, stored, display.say
            )
        threads, self._head = within.inputs.threads if within else None, None
        if step is None and request.trains and config.task.model.get("fits_head"):
            with strategy.scope():
                config, self._head = head_start.fit(config, published, threads, display)
        self._request = dataclasses.replace(request, config=config)
        self._first_step = step or 0
        self._decision = reruns.decide(request.model_dir, step, config, request.trains)
        past = self._decision.past
        past = dataclasses.replace(past, forced=within.forced) if within else past
        self._record = recording.Record(
            request.model_dir, request.experiment, config, names, past, request.files, bool(stored)
        )
        display.status.begin("building the network and checking the data")
        with strategy.scope():
            self._build(step, published, scratch_dir, threads)
        display.status.end()
        self._trainer.after_first_step = within.check_first_step if within else None

    def _build(
        self, step: int | None, published: Any, scratch_dir: str, input_threads: int | None
    ) -> None:
        request, config, display = self._request, self._request.config, self._display
        own_dir = request.model_dir if self._is_chief else scratch_dir
        seeding.seed(config, step or 0)
        self._best = self._keeper_of_best(own_dir)
        # Mask R-CNN leaves its validation annotations in the logging folder, and never renews them.
        train_step = TrainStep.build(config, scratch_dir)
        self.release = train_step.release
        is_finished = request.trains and self._decision.verdict is reruns.Verdict.FINISHED
        if step is not None and (request.mode == "eval" or is_finished):
            # These images may be a test split, on which nothing must be fitted.
            train_step.task.threshold = thresholds.read(request.model_dir, step)
        pretrained.load_into(train_step.model, config, published, display.say)
        if self._head:
            train_step.model.head().dense.set_weights(self._head)
        scans = config.task.model.get("scans")
        self._trainer = (scan_trainer.ScanTrainer if scans else trainer.Trainer)(
            config,
            train_step,
            input_threads,
            train=request.trains,
            evaluate="eval" in request.mode,
            checkpoint_exporter=self._best,
        )
        self._trainer.on_progress, self._trainer.on_validating = display.update, display.validating
        if request.trains and self._decision.verdict is not reruns.Verdict.FINISHED:
            pipeline = self._trainer.pipelines.get("train_data")
            for warning in advice.warnings_for_run(config, pipeline):
                display.say(warning)
        saves_to = own_dir if request.trains else scratch_dir
        self._runner = garden_internals.Runner(
            self._trainer.strategy,
            train_step.task,
            request.mode,
            config,
            own_dir,
            manager=resuming.Manager(
                self._trainer, request.model_dir, saves_to, step, display.say, self._record_settings
            ),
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

    def _keeper_of_best(self, own_dir: str) -> best.Keeper | None:
        request, decision = self._request, self._decision
        settings, data = request.config.trainer, request.config.task.validation_data
        # Scoring a run on other data, or in another way, must not change what it serves.
        serves_best = model_dirs.data_checksum(request.model_dir) is not None
        is_one_off = decision.verdict is reruns.Verdict.FINISHED and decision.changes
        if not best.is_wanted(settings) or (request.mode == "eval" and serves_best) or is_one_off:
            return None
        prepared = manifest.beside(data.input_path)
        checksum = prepared.checksum if prepared else None
        return best.Keeper(settings, decision.best_score, own_dir, checksum, self._record_settings)

    def _record_settings(self) -> None:
        """Stores the settings, once a step has been trained with them. Called before any write."""
        request = self._request
        if self._is_chief and self._best and self._best.best_score.step is None:
            recording.set_aside_best(request.model_dir, request.config.trainer, self._display.say)
        if self._is_chief and request.trains and self._trainer.step > self._first_step:
            self._record.write_once(self._trainer.task)

    def describe_precision(self) -> str:
        runtime = self._request.config.runtime
        line = f"The precision is {precision.describe(runtime)}"
        if self._request.chose_precision and runtime.num_gpus:
            return f"{line}, chosen for the GPU. runtime.mixed_precision_dtype names another."
        return f"{line}."

    def execute(self) -> dict[str, Any]:
        request, config, display = self._request, self._request.config, self._display
        for line in self._decision.lines:
            display.say(line)
        if self._is_chief and self._decision.verdict is reruns.Verdict.START:
            recording.set_aside_leftovers(request.model_dir, config.trainer, display.say)
            self._record.write_once(self._trainer.task)
        if request.trains:
            batch = config.task.train_data.global_batch_size
            display.start(self._trainer.step, config.trainer.train_steps, batch)
            if "eval" in request.mode:
                is_repeated = request.mode == "train_and_eval"
                interval = config.trainer.validation_interval if is_repeated else None
                display.expect_validations(interval, counting.steps_for_validation(config))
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
        self._report_best()
        results = _headline(self._metrics)
        if peak := devices.peak_bytes(config.runtime):
            results.append(f"peak memory {peak / 2**20:,.0f} MiB")
        display.say(" | ".join([f"Finished at step {self._trainer.step}", *results]))
        return self._metrics

    def _report_best(self) -> None:
        best_score = self._best.best_score if self._best else self._decision.best_score
        if best_score.step not in (None, self._trainer.step):
            title = f"The best checkpoint is of step {best_score.step}"
            self._display.say(" | ".join([title, *_headline(best_score.scores)]))
        records = self._request.config.task.validation_data.input_path
        is_test_split = str(records).endswith(f"/{manifest.records_pattern('test')}")
        if self._best and best_score.step is not None and is_test_split:
            self._display.say(
                "The test split both chose the best checkpoint and scored it, which flatters that "
                "score. For a fair one, prepare the data with a val split too."
            )

    def _run_until_stopped(self) -> None:
        request, controller = self._request, self._runner.controller
        try:
            with (
                self._trainer.stop_request.listening(request.owns_process),
                self._trainer.strategy.scope(),
            ):
                if self._head:  # It has taken a whole scan, which a rerun is to be spared.
                    controller.save_checkpoint()
                if request.mode == "train_and_eval":
                    self._train_and_evaluate()
                    return
                # The runner's own `run` would then trace the network again, to log its FLOPs.
                if request.trains:
                    controller.train(request.config.trainer.train_steps)
                if "eval" in request.mode:
                    controller.evaluate(request.config.trainer.validation_steps)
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
        patience = settings.get("patience")
        if self._best and self._is_unscored(interval):
            controller.evaluate(settings.validation_steps)
        while (step := self._trainer.step) < settings.train_steps:
            best_score = self._best.best_score if self._best else self._decision.best_score
            if best_score.has_run_out(patience):
                since = best_score.improved_at
                self._display.say(f"Stopping early: no better score since step {since}.")
                break
            until = min((step // interval + 1) * interval, settings.train_steps)
            controller.train(until, checkpoint_at_completion=False)
            controller.evaluate(settings.validation_steps)
        controller.save_checkpoint()
        self._runner.checkpoint_manager.sync()
        if not self._metrics:  # Nothing was left to train.
            controller.evaluate(settings.validation_steps)

    def _is_unscored(self, interval: int) -> bool:
        """Says whether an evaluation is due: that of a fitted head, or one that was stopped."""
        step, decision = self._trainer.step, self._decision
        has_learnt = step > 0 or self._request.config.task.model.get("fits_head", False)
        is_due = has_learnt and step % max(interval, 1) == 0
        return is_due and not decision.rescores and not decision.best_score.has_scored(step)

    def _end_if_need_be(self, logs: Mapping[str, Any]) -> None:
        loss, settings = float(logs["training_loss"]), self._request.config.trainer
        if not math.isfinite(loss) and settings.recovery_max_trials <= 0:
            raise errors.diverged(f"the loss is {loss}", self._trainer.step)
        if self._trainer.stopping:
            raise Stopped(self._trainer.stopping)

    def _record_evaluation(self, logs: Mapping[str, Any]) -> None:
        step = self._trainer.step
        scalars = model_dirs.numbers_in(logs)
        if not self._metrics and (ceiling := coco_scores.find_ceiling(scalars)):
            self._display.say(f"warning: {ceiling}")
        self._metrics = {"step": step, **scalars}
        self._display.validated()
        title = f"evaluation of {scalars['examples']:,} examples at step {step}"
        if limit := scalars.get("max_detections"):
            title += f", up to {limit:,.0f} boxes each"
        if share := scalars.get(scan_trainer.SKIPPED):
            title += f", with {share:.0%} of the windows skipped as blank"
        self._display.say(" | ".join([title, *_headline(self._metrics)]))
        if self._is_chief:
            model_dirs.write_json(self._request.model_dir, model_dirs.METRICS_FILE, self._metrics)
        is_new = "threshold" in scalars and thresholds.read(self._request.model_dir, step) is None
        if self._is_chief and "threshold" in scalars and (is_new or step > self._first_step):
            thresholds.write(self._request.model_dir, step, scalars["threshold"])


def _headline(metrics: Mapping[str, float]) -> list[str]:
    names = [name for name in _HEADLINE_METRICS if metrics.get(name, -1) >= 0]
    # Tasks that compute no validation loss report 0.
    names += ["validation_loss"] if metrics.get("validation_loss") else []
    return [f"{name} {metrics[name]:.4f}" for name in names]
