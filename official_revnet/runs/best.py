"""Keeps a run's best checkpoint in Model Garden's form: `best_ckpt-N` and `info.json`, in a folder.

Model Garden's exporter lists the checkpoint by its full path, so a copy of a run would delete the
original's. It also writes the score before the weights. This one does neither.
"""

import dataclasses
import math
import posixpath
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.runs import checkpoints, model_dirs
from official_revnet.scoring import pixel_scores

_NAME, _INFO = "best_ckpt", "info.json"
_STEP, _IMPROVED, _DATA = "best_ckpt_global_step", "improved_at_step", "data_checksum"
_WITHOUT_GAIN = "steps_without_gain"


@dataclasses.dataclass(frozen=True)
class BestScore:
    """The best score so far, and the evaluations since.

    Attributes:
      scores: All of that evaluation's. It is empty while there is no best.
      step: That of the best checkpoint.
      improved_at: The step at which the best score was first reached.
      without_gain: The steps of the later evaluations, none of which did better.
    """

    scores: Mapping[str, float] = dataclasses.field(default_factory=dict)
    step: int | None = None
    improved_at: int | None = None
    without_gain: tuple[int, ...] = ()

    def has_scored(self, step: int) -> bool:
        return step in (self.improved_at, *self.without_gain)

    def has_run_out(self, patience: int | None) -> bool:
        return patience is not None and len(self.without_gain) >= patience


class Keeper:
    """Takes the place of Model Garden's `BestCheckpointExporter`. Of equal scores, the later wins.

    Args:
      own_dir: The folder under which it writes.
      checksum: Of the prepared data that is scored.
      before_writing: Called before anything is written.
    """

    def __init__(
        self,
        settings: Any,
        best_score: BestScore,
        own_dir: str,
        checksum: int | None,
        before_writing: Callable[[], None],
    ) -> None:
        self._metric, self._checksum = settings.best_checkpoint_eval_metric, checksum
        self._sign = 1 if settings.best_checkpoint_metric_comp == "higher" else -1
        self._folder = posixpath.join(own_dir, settings.best_checkpoint_export_subdir)
        self._before_writing = before_writing
        self.best_score = best_score

    @property
    def best_ckpt_logs(self) -> Mapping[str, float]:
        """What Model Garden's trainer reads."""
        return self.best_score.scores

    def maybe_export_checkpoint(
        self, checkpoint: tf.train.Checkpoint, logs: Mapping[str, Any], step: int
    ) -> bool:
        scores = {name: float(value) for name, value in model_dirs.numbers_in(logs).items()}
        if self._metric not in scores:
            raise InputError(
                f"trainer.best_checkpoint_eval_metric is {self._metric!r}, which evaluation does "
                f"not give. Choose from: {', '.join(scores)}."
            )
        step, old = int(step), self.best_score
        before = old.scores.get(self._metric, math.nan)
        if self._metric == "mean_iou" and "classes_scored" in scores.keys() - old.scores.keys():
            before = pixel_scores.rescale_earlier_mean(before, scores)
        gain = math.inf if np.isnan(before) else self._sign * (scores[self._metric] - before)
        self._before_writing()
        if gain > 0:
            self.best_score = BestScore(scores, step, step)
        elif step > (old.improved_at or 0) and not old.has_scored(step):
            self.best_score = dataclasses.replace(old, without_gain=(*old.without_gain, step))
        if not gain >= 0:
            self._write_info()
            return False
        self.best_score = dataclasses.replace(self.best_score, scores=scores, step=step)
        name = f"{_NAME}-{step}"
        checkpoint.write(posixpath.join(self._folder, name))
        self._write_info()
        listing = posixpath.join(self._folder, "checkpoint")
        tf.io.write_file(listing, f'model_checkpoint_path: "{name}"\n')
        for file in tf.io.gfile.listdir(self._folder):
            if file.startswith(f"{_NAME}-") and "." in file and not file.startswith(f"{name}."):
                tf.io.gfile.remove(posixpath.join(self._folder, file))
        return True

    def _write_info(self) -> None:
        own = self.best_score
        info = {**own.scores, _STEP: own.step, _IMPROVED: own.improved_at}
        info |= {} if self._checksum is None else {_DATA: self._checksum}
        model_dirs.write_json(self._folder, _INFO, {**info, _WITHOUT_GAIN: own.without_gain})


def read_score(
    model_dir: str,
    settings: Any,
    checksum: int | None,
    resumed_step: int | None,
    warn: Callable[[str], None],
) -> BestScore:
    """Reads the best score. One on other data, or whose checkpoint is gone, does not count."""
    folder = posixpath.join(model_dir, settings.best_checkpoint_export_subdir)
    info = _info(folder)
    if settings.best_checkpoint_eval_metric not in info or info.pop(_DATA, checksum) != checksum:
        return BestScore()
    step = int(info.pop(_STEP, -1))
    if step not in _whole_checkpoints(folder):
        warn(f"warning: {folder} has lost its checkpoint. The next one that is scored replaces it.")
        return BestScore()
    improved_at, later = int(info.pop(_IMPROVED, step)), info.pop(_WITHOUT_GAIN, None)
    if later is None:  # A file without the list is of a run that evaluated at every interval.
        interval = settings.validation_interval or settings.train_steps
        later = range(improved_at + interval, resumed_step or 0, interval)
    # Steps beyond the newest checkpoint are going to be trained and scored again.
    kept = (each for each in later if resumed_step is None or each <= resumed_step)
    return BestScore(info, step, improved_at, tuple(kept))


def is_wanted(settings: Any) -> bool:
    """Says whether a `trainer:` block asks for the best checkpoint to be kept."""
    return bool(settings.best_checkpoint_export_subdir and settings.best_checkpoint_eval_metric)


def is_kept(model_dir: str, settings: Any) -> bool:
    """Says whether the run has a best checkpoint that can be read."""
    return bool(
        _whole_checkpoints(posixpath.join(model_dir, settings.best_checkpoint_export_subdir))
    )


def read_threshold(model_dir: str, settings: Any) -> float | None:
    """Returns the one that was fitted for the best checkpoint."""
    return _info(posixpath.join(model_dir, settings.best_checkpoint_export_subdir or "")).get(
        "threshold"
    )


def find(model_dir: str, settings: Any) -> tuple[str, int] | None:
    """Returns the path and the step of a run's best checkpoint, whichever trainer kept it."""
    folder = posixpath.join(model_dir, settings.best_checkpoint_export_subdir or "")
    by_step = _whole_checkpoints(folder)
    if not by_step and (paths := _checkpoints(folder)):
        raise InputError(f"{paths[0]} is damaged. Restore it, or add --checkpoint=last.")
    if not by_step:
        return None
    listed = _info(folder).get(_STEP, -1)
    step = int(listed) if listed in by_step else max(by_step)
    return by_step[step], step


def _checkpoints(folder: str) -> list[str]:
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    stems = (x.removesuffix(".index") for x in names if x.startswith(_NAME) and ".index" in x)
    return [posixpath.join(folder, stem) for stem in stems]


def _whole_checkpoints(folder: str) -> dict[int, str]:
    return {_step_in(path): path for path in _checkpoints(folder) if checkpoints.is_whole(path)}


def _step_in(path: str) -> int:
    return int(tf.train.load_variable(path, "global_step/.ATTRIBUTES/VARIABLE_VALUE"))


def _info(folder: str) -> dict[str, Any]:
    return model_dirs.read_json(folder, _INFO, "Remove it, to forget that score.")
