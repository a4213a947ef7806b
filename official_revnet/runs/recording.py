"""Writes what a model directory says of its run, and only once that is true.

A new run writes its settings as it starts. A resumed one waits until it has something to save
that was trained with them, so a rerun that trains nothing, or fails first, changes nothing.
"""

import dataclasses
import itertools
import posixpath
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_revnet.files import fingerprints, manifest
from official_revnet.runs import (
    best,
    curves,
    descriptions,
    history,
    layering,
    model_dirs,
    thresholds,
)

_DESCRIPTIONS = [descriptions.PARAMS_FILE, descriptions.FILE, history.FILE, model_dirs.LEARNT_FILE]


@dataclasses.dataclass
class Record:
    """A run's settings, names and history, until they are written.

    Attributes:
      files: What the command's config files said.
      resumes: Whether the folder's checkpoint has learnt images before.
    """

    model_dir: str
    experiment: str
    config: Any
    class_names: list[str] | None
    past: history.History
    files: layering.FileSettings
    resumes: bool
    is_written: bool = False

    def write_once(self, task: Any) -> None:
        if self.is_written:
            return
        # The data's own file is remembered even while the run is named in its place.
        files = {k: v for k, v in self.past.files.items() if k == manifest.EXPERIMENT_FILE}
        files |= {
            name: values for name, values in self.files.items() if name != descriptions.PARAMS_FILE
        }
        dataclasses.replace(self.past, files=files).write(self.model_dir)
        before = model_dirs.read_learnt(self.model_dir) or frozenset()
        learnt = {*fingerprints.of_records(self.config.task.train_data.input_path)}
        if learnt or before:
            model_dirs.write_learnt(self.model_dir, learnt | before if self.resumes else learnt)
        params, mean = self.config.as_dict(), getattr(task, "mean_image", None)
        model_dirs.write(self.model_dir, self.experiment, params, self.class_names, mean)
        self.is_written = True


def set_aside_leftovers(model_dir: str, settings: Any, say: Callable[[str], None]) -> None:
    """Moves an earlier run's results into a folder of their own, before a new run starts there."""
    stored = (model_dirs.stored_params(model_dir) or {}).get("trainer") or {}
    bests = (settings.best_checkpoint_export_subdir, stored.get("best_checkpoint_export_subdir"))
    results = [*dict.fromkeys(filter(None, bests)), model_dirs.METRICS_FILE, thresholds.FILE]
    if not _present(model_dir, results):
        return
    summaries = ["train", settings.validation_summary_subdir, curves.FILE]
    aside = _move_aside(model_dir, [*results, *summaries, *_DESCRIPTIONS])
    say(f"{model_dir} has no checkpoint to resume. An earlier run's results are now in {aside}.")


def set_aside_best(model_dir: str, settings: Any, say: Callable[[str], None]) -> None:
    """Moves a best checkpoint that later ones cannot be compared with into a folder of its own.

    With a copy of the settings that it was trained with, that is a model directory.
    """
    if not best.is_kept(model_dir, settings):
        return
    aside = _move_aside(model_dir, [settings.best_checkpoint_export_subdir])
    for name in _present(model_dir, _DESCRIPTIONS):
        tf.io.gfile.copy(posixpath.join(model_dir, name), posixpath.join(aside, name))
    say(f"New scores cannot be compared with the best so far. That checkpoint is now in {aside}.")


def _move_aside(model_dir: str, names: list[str]) -> str:
    """Moves those of the files and folders that exist into a new folder, and returns that."""
    folders = (posixpath.join(model_dir, f"earlier-{number}") for number in itertools.count(1))
    aside = next(each for each in folders if not tf.io.gfile.exists(each))
    for name in _present(model_dir, names):
        target = posixpath.join(aside, name.strip("/"))
        tf.io.gfile.makedirs(posixpath.dirname(target))
        tf.io.gfile.rename(posixpath.join(model_dir, name), target)
    return aside


def _present(model_dir: str, names: list[str]) -> list[str]:
    return [each for each in names if tf.io.gfile.exists(posixpath.join(model_dir, each))]
