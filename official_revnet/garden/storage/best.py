"""Keeps a run's best checkpoint in Model Garden's form: `best_ckpt-N` and `info.json`, in a folder.

Model Garden's exporter lists the checkpoint by its full path, so a copy of a run would delete the
original's. It also writes the score before the weights. This one does neither.
"""

import json
import math
import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.garden.storage import checkpoints, model_dirs

_NAME, _INFO = "best_ckpt", "info.json"
_STEP, _IMPROVED, _DATA = "best_ckpt_global_step", "improved_at_step", "data_checksum"


class Keeper:
    """Takes the place of Model Garden's `BestCheckpointExporter`. Of equal scores, the later wins.

    Args:
      own_dir: Where it writes. It reads from `model_dir`.
      checksum: Of the prepared data. A score on other data is forgotten.
    """

    def __init__(self, settings: Any, model_dir: str, own_dir: str, checksum: int | None) -> None:
        self._metric, self._checksum = settings.best_checkpoint_eval_metric, checksum
        self._sign = 1 if settings.best_checkpoint_metric_comp == "higher" else -1
        subdir = settings.best_checkpoint_export_subdir
        self._folder = posixpath.join(own_dir, subdir)
        info = _info(posixpath.join(model_dir, subdir))
        is_comparable = self._metric in info and info.get(_DATA, checksum) == checksum
        self.best_ckpt_logs: dict[str, Any] = info if is_comparable else {}

    @property
    def step(self) -> int | None:
        return int(self.best_ckpt_logs[_STEP]) if self.best_ckpt_logs else None

    @property
    def improved_at(self) -> int | None:
        """The step at which the best score was first reached."""
        return self.best_ckpt_logs.get(_IMPROVED, self.step)

    def maybe_export_checkpoint(
        self, checkpoint: tf.train.Checkpoint, logs: Mapping[str, Any], step: int
    ) -> bool:
        scores = {name: float(value) for name, value in model_dirs.numbers_in(logs).items()}
        if self._metric not in scores:
            raise InputError(
                f"trainer.best_checkpoint_eval_metric is {self._metric!r}, which evaluation does "
                f"not give. Choose from: {', '.join(scores)}."
            )
        before = self.best_ckpt_logs.get(self._metric, math.nan)
        gain = math.inf if np.isnan(before) else self._sign * (scores[self._metric] - before)
        if not gain >= 0:
            return False
        improved = int(step) if gain else self.improved_at
        self.best_ckpt_logs = {**scores, _STEP: int(step), _IMPROVED: improved}
        self.best_ckpt_logs |= {} if self._checksum is None else {_DATA: self._checksum}
        name = f"{_NAME}-{step}"
        checkpoint.write(posixpath.join(self._folder, name))
        model_dirs.write_json(self._folder, _INFO, self.best_ckpt_logs)
        listing = posixpath.join(self._folder, "checkpoint")
        tf.io.write_file(listing, f'model_checkpoint_path: "{name}"\n')
        for file in tf.io.gfile.listdir(self._folder):
            if file.startswith(f"{_NAME}-") and "." in file and not file.startswith(f"{name}."):
                tf.io.gfile.remove(posixpath.join(self._folder, file))
        return True


def is_wanted(settings: Any) -> bool:
    """Whether a `trainer:` block asks for the best checkpoint to be kept."""
    return bool(settings.best_checkpoint_export_subdir and settings.best_checkpoint_eval_metric)


def find(model_dir: str, settings: Any) -> tuple[str, int] | None:
    """The path and the step of a run's best checkpoint, whichever trainer kept it."""
    folder = posixpath.join(model_dir, settings.best_checkpoint_export_subdir or "")
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    stems = (x.removesuffix(".index") for x in names if x.startswith(_NAME) and ".index" in x)
    paths = [posixpath.join(folder, stem) for stem in stems]
    by_step = {_step_in(path): path for path in paths if checkpoints.is_whole(path)}
    if paths and not by_step:
        raise InputError(f"{paths[0]} is damaged. Restore it, or add --checkpoint=last.")
    if not by_step:
        return None
    listed = _info(folder).get(_STEP, -1)
    step = int(listed) if listed in by_step else max(by_step)
    return by_step[step], step


def _step_in(path: str) -> int:
    return int(tf.train.load_variable(path, "global_step/.ATTRIBUTES/VARIABLE_VALUE"))


def _info(folder: str) -> dict[str, Any]:
    if not tf.io.gfile.exists(path := posixpath.join(folder, _INFO)):
        return {}
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            return dict(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Remove it, to forget that score."
        ) from error
