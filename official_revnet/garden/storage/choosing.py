"""Finds the checkpoint that `--checkpoint` names, or that a run serves by default."""

from collections.abc import Callable
from typing import NamedTuple

from official_revnet.errors import InputError
from official_revnet.garden.storage import best, checkpoints, model_dirs


class Chosen(NamedTuple):
    """A checkpoint. The best one is saved in evaluation, with any moving average in place."""

    path: str
    step: int
    is_best: bool = False


def choose(
    model_dir: str,
    description: model_dirs.Description,
    which: str | int | None,
    warn: Callable[[str], None],
) -> Chosen:
    """Finds `which`: best, last or a step. By default, runs on prepared data serve their best."""
    name = "" if which is None else str(which).lower()
    if name not in ("", "best", "last") and not name.isdecimal():
        raise InputError(f"The checkpoint is given as {which!r}. Give best, last or a step.")
    steps = checkpoints.steps_in(model_dir)
    if name.isdecimal() and int(name) in steps:
        if not checkpoints.is_whole(path := checkpoints.path_of(model_dir, int(name))):
            raise InputError(f"{path} is cut short or lacks a file. Choose another checkpoint.")
        return Chosen(path, int(name))
    if name != "last" and (name or description.data_checksum is not None):
        found = best.find(model_dir, description.config.trainer)
        if found and (not name.isdecimal() or int(name) == found[1]):
            if not name and steps and found[1] != steps[-1]:
                warn(f"Using the best checkpoint, of step {found[1]}. The last is of {steps[-1]}.")
            return Chosen(*found, is_best=True)
        if name:
            kept = ", ".join([*["best"] * bool(found), "last", *map(str, steps)])
            raise InputError(f"{model_dir} has no checkpoint {name}. Choose from: {kept}.")
        if steps and best.is_wanted(description.config.trainer):
            warn(f"warning: {model_dir} has no best checkpoint. Using the last.")
    path = checkpoints.newest(model_dir, warn)
    return Chosen(path, int(path.rpartition("-")[2]))
