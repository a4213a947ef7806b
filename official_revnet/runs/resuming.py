"""Saves and resumes a run, such that a bad state never replaces a good one."""

import posixpath
import types
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core import base_trainer

from official_revnet import errors
from official_revnet.errors import InputError
from official_revnet.garden import optimizers
from official_revnet.runs import checkpoints


class Manager(tf.train.CheckpointManager):
    """Reads from `model_dir` on every worker, and writes to `own_dir`.

    Args:
      own_trainer: Its `step` is this worker's, as a number.
      own_dir: `model_dir` for the one process that may change it, and a scratch folder for others.
        Every worker must save, since that averages the norms' statistics.
      step: That of the checkpoint to resume from, if any.
      before_saving: Called before each checkpoint is written.
    """

    def __init__(
        self,
        own_trainer: base_trainer.Trainer,
        model_dir: str,
        own_dir: str,
        step: int | None,
        say: Callable[[str], None],
        before_saving: Callable[[], None],
    ) -> None:
        self._before_saving = before_saving
        self._trainer, self._model_dir, self._say = own_trainer, model_dir, say
        self._resumed = None if step is None else checkpoints.path_of(model_dir, step)
        if own_dir == model_dir:
            _relist(model_dir, step)
        settings = own_trainer.config.trainer
        super().__init__(
            own_trainer.checkpoint,
            own_dir,
            settings.max_to_keep,
            step_counter=own_trainer.global_step,
            # With 0, Orbit would not even save at the end.
            checkpoint_interval=settings.checkpoint_interval or max(settings.train_steps, 1),
            last_checkpoint_step=step,
        )
        self._next_due = self._due_after(step or 0)

    @property
    def directory(self) -> str:
        """Where continuous evaluation looks."""
        return self._model_dir

    @property
    def checkpoint(self) -> Any:
        """Continuous evaluation calls this object's `restore`."""
        return types.SimpleNamespace(restore=self._restore)

    def restore_or_initialize(self) -> str | None:
        task_config, model = self._trainer.config.task, self._trainer.model
        if path := self.latest_checkpoint or self._resumed:
            self._restore(path)
            self._say(f"Restored {path}.")
            return path
        if task_config.init_checkpoint:
            self._say(f"Initialized from {checkpoints.initialize(task_config, model, self._say)}.")
        else:
            self._trainer.initialize()
        optimizers.start_averages(self._trainer.optimizer)
        return None

    def save(
        self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None
    ) -> str | None:
        if check_interval and self._trainer.step < self._next_due:
            return None
        if spoilt := checkpoints.find_non_finite(self._trainer.model.variables):
            raise errors.diverged(f"{spoilt[0].name} is not finite", self._trainer.step)
        self._next_due = self._due_after(self._trainer.step)
        self._before_saving()
        return super().save(checkpoint_number, False, options)

    def _due_after(self, step: int) -> int:
        """Returns the next multiple of the interval, where an evaluation falls too."""
        return (step // self.checkpoint_interval + 1) * self.checkpoint_interval

    def _restore(self, path: str) -> None:
        own = self._trainer
        settings = [(variable, variable.numpy()) for variable in self._optimizer_settings()]
        checkpoints.restore_run(own.optimizer, own.model, path, global_step=own.global_step)
        for variable, value in settings:
            variable.assign(value)

    def _optimizer_settings(self) -> list[tf.Variable]:
        """Returns the variables for a constant rate or a momentum, where the config must win."""
        optimizer = self._trainer.optimizer
        names = {
            "learning_rate",
            *vars(self._trainer.config.trainer.optimizer_config.optimizer.get()),
        }
        _ = optimizer.learning_rate  # Makes the variables.
        return [
            each
            for each in tf.train.TrackableView(optimizer).descendants()
            if isinstance(each, tf.Variable) and each.name.split(":")[0].split("/")[-1] in names
        ]


def _relist(model_dir: str, step: int | None) -> None:
    """Makes the `checkpoint` file name what is there up to `step`, if it does not already."""
    for leftover in tf.io.gfile.listdir(model_dir):
        if leftover.startswith("ckpt-") and leftover.rstrip("/").endswith("_temp"):
            tf.io.gfile.rmtree(posixpath.join(model_dir, leftover))
    try:
        state = tf.train.get_checkpoint_state(model_dir)
    except (ValueError, UnicodeError):
        state = None
    if step is not None and not (
        state and state.model_checkpoint_path == checkpoints.path_of(model_dir, step)
    ):
        kept = [f"ckpt-{each}" for each in checkpoints.steps_in(model_dir) if each <= step]
        # With times, the manager goes on removing the oldest. Under "/", the names stay as given.
        times = range(1, len(kept) + 1)
        state = tf.compat.v1.train.generate_checkpoint_state_proto("/", kept[-1], kept, times)
        tf.io.write_file(posixpath.join(model_dir, "checkpoint"), str(state))
    elif step is None and tf.io.gfile.exists(posixpath.join(model_dir, "checkpoint")):
        raise InputError(
            f"{model_dir} has a `checkpoint` file but no checkpoint. Put the ckpt-* files back, or "
            "remove that file to start again."
        )
