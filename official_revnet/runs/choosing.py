"""Finds the checkpoint that `--checkpoint` names, or that a run serves by default."""

import contextlib
import posixpath
from collections.abc import Callable
from typing import Any, NamedTuple

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.runs import best, checkpoints, model_dirs


class Chosen(NamedTuple):
    """A checkpoint. The best one is saved in evaluation, with any moving average in place."""

    path: str
    step: int
    is_best: bool = False


def choose(
    model_dir: str,
    settings: Any,
    which: str | int | None,
    warn: Callable[[str], None],
) -> Chosen:
    """Finds `which`: best, last or a step. By default, runs on prepared data serve their best.

    `settings` is the run's `trainer:` block.
    """
    name = "" if which is None else str(which).lower()
    if name not in ("", "best", "last") and not name.isdecimal():
        raise InputError(f"The checkpoint is given as {which!r}. Give best, last or a step.")
    steps = checkpoints.steps_in(model_dir)
    if name.isdecimal() and int(name) in steps:
        if not checkpoints.is_whole(path := checkpoints.path_of(model_dir, int(name))):
            raise InputError(f"{path} is cut short or lacks a file. Choose another checkpoint.")
        return Chosen(path, int(name))
    if name != "last" and (name or model_dirs.data_checksum(model_dir) is not None):
        found = best.find(model_dir, settings)
        if found and (not name.isdecimal() or int(name) == found[1]):
            if not name and steps and found[1] != steps[-1]:
                warn(f"Using the best checkpoint, of step {found[1]}. The last is of {steps[-1]}.")
            return Chosen(*found, is_best=True)
        if name:
            kept = ", ".join([*["best"] * bool(found), "last", *map(str, steps)])
            raise InputError(f"{model_dir} has no checkpoint {name}. Choose from: {kept}.")
        if steps and best.is_wanted(settings):
            warn(f"warning: {model_dir} has no best checkpoint. Using the last.")
    path = checkpoints.newest(model_dir, warn)
    return Chosen(path, int(path.rpartition("-")[2]))


def count_test_images(model_dir: str, validation_path: Any) -> int | None:
    """Returns how many images chose the run's best checkpoint, if they were a test split."""
    if posixpath.basename(str(validation_path)) != manifest.records_pattern("test"):
        return None
    prepared = manifest.beside(validation_path)
    if prepared and prepared.checksum == model_dirs.data_checksum(model_dir):
        return prepared.images.get("test")
    with contextlib.suppress(InputError):  # The data has gone, or changed.
        return model_dirs.read_json(model_dir, model_dirs.METRICS_FILE).get("examples")
    return None
