"""Finds whole checkpoints, and loads them entirely or not at all."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.errors import InputError
from official_revnet.garden import garden_internals, optimizers

_FILE = re.compile(r"ckpt-(\d+)\.(index|data-\d+-of-\d+)")
# In ours, a stage lies between the backbone and a unit.
_GARDEN_REVNET_KEY = re.compile(r"layer_with_weights-\d+/_f/_conv2d_1/")


def steps_in(folder: str) -> list[int]:
    """Returns the step of everything that looks like a checkpoint, in rising order."""
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    return sorted({int(match[1]) for name in names if (match := _FILE.fullmatch(name))})


def path_of(folder: str, step: int) -> str:
    return posixpath.join(folder, f"ckpt-{step}")


def newest_step(folder: str, warn: Callable[[str], None]) -> int | None:
    """Passes over damaged checkpoints. Does not rely on the `checkpoint` file, which may be too."""
    steps = steps_in(folder)
    listing = posixpath.join(folder, "checkpoint")
    has_listing = tf.io.gfile.exists(listing)
    for step in reversed(steps):
        if is_whole(path_of(folder, step)):
            if has_listing and not tf.io.gfile.stat(listing).length:
                warn(f"warning: {listing} is empty; using the newest whole checkpoint.")
            return step
        warn(f"warning: {path_of(folder, step)} is cut short or lacks a file; passing over it.")
    # The listing is written after a save, so without it the first save was interrupted.
    if steps and has_listing:
        raise InputError(
            f"Every checkpoint in {folder} is damaged. Restore one from a copy, or use a new "
            "directory to start again."
        )
    return None


def newest(folder: str, warn: Callable[[str], None]) -> str:
    if (step := newest_step(folder, warn)) is None:
        raise InputError(f"{folder} has no checkpoint. Give the --model_dir of a trained run.")
    return path_of(folder, step)


def is_whole(path: str) -> bool:
    try:
        reader = tf.train.load_checkpoint(path)
        names = reader.get_variable_to_shape_map()
        for name in names:
            reader.get_tensor(name)  # Verifies its checksum.
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError):
        return False
    return bool(names)


def is_of_garden_revnet(path: str) -> bool:
    return any(_GARDEN_REVNET_KEY.search(name) for name, _ in tf.train.list_variables(path))


def refuse_garden_revnet(path: str) -> None:
    if is_of_garden_revnet(path):
        folder = shlex.quote(posixpath.dirname(path))
        raise InputError(
            f"{path} was written by Model Garden's own RevNet, whose weights are arranged "
            f"differently. Convert it with `revnet import {folder} OUT`, then use OUT in its place."
        )


def load(checkpoint: tf.train.Checkpoint, path: str, parts: dict[str, Any], fix: str) -> None:
    """Restores `checkpoint`. Each of `parts` must get every weight saved under its name."""
    weights = {name: _weights(part) for name, part in parts.items()}
    mark_unloaded(tf.nest.flatten(weights))
    try:
        checkpoint.read(path).expect_partial()
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(f"{path} does not fit this network ({error}). {fix}") from error
    for name, own in weights.items():
        saved = garden_internals.count_saved_weights(path, name)
        loaded = len(own) - len(find_non_finite(own))
        if not len(own) == loaded == saved:
            raise InputError(
                f"{path} does not fit this network: it has {saved} weights for the {name}, of "
                f"which {loaded} match the {len(own)} here and are finite. {fix}"
            )


def mark_unloaded(variables: Sequence[tf.Variable]) -> None:
    """Fills the variables with NaN, so that those a checkpoint leaves out can be found."""
    for variable in variables:
        variable.assign(tf.fill(variable.shape, tf.cast(float("nan"), variable.dtype)))


def load_model(model: tf_keras.Model, path: str, **others: Any) -> None:
    """Restores a run's own network, and `others` that were saved with it."""
    refuse_garden_revnet(path)
    fix = "Configure the network as in the params.yaml beside it."
    load(tf.train.Checkpoint(model=model, **others), path, {"model": model}, fix)


def initialize(task_config: Any, model: tf_keras.Model, warn: Callable[[str], None]) -> str:
    """Loads `init_checkpoint` and returns its path. The stock tasks may load part, or nothing."""
    path, wanted = task_config.init_checkpoint, task_config.get("init_checkpoint_modules", "all")
    names = re.findall(r"\w+", wanted) if isinstance(wanted, str) else list(wanted)
    available = {"all": model, **getattr(model, "checkpoint_items", {})}
    if not names or not set(names) <= set(available):
        raise InputError(
            f"task.init_checkpoint_modules is {wanted!r}. Choose from: {', '.join(available)}."
        )
    if tf.io.gfile.isdir(path):
        path = _newest_in_any_folder(path, warn)
    elif not is_whole(path := re.sub(r"\.(index|data-\d+-of-\d+)$", "", path)):
        raise InputError(
            f"task.init_checkpoint is {path}, which is missing or damaged. Give a model directory, "
            "or a checkpoint in one, such as DIR/ckpt-1000."
        )
    refuse_garden_revnet(path)
    parts = {"model": model} if "all" in names else {name: available[name] for name in names}
    fix = (
        "Configure the network as in that run's params.yaml. To start from a classifier with "
        "other classes, set task.init_checkpoint_modules to backbone."
    )
    load(tf.train.Checkpoint(**parts), path, parts, fix)
    return path


def find_non_finite(variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    """Returns the variables that hold a NaN or an infinity.

    It looks at this worker's copies only: reading a norm's statistics would involve all workers.
    """
    local = tf.distribute.get_strategy().experimental_local_results
    return [
        variable
        for variable in variables
        if variable.dtype.is_floating
        and not all(tf.reduce_all(tf.math.is_finite(copy)) for copy in local(variable))
    ]


def _newest_in_any_folder(folder: str, warn: Callable[[str], None]) -> str:
    """Finds the newest checkpoint, also where they have other names, as the best one does."""
    if steps_in(folder):
        return newest(folder, warn)
    if (path := tf.train.latest_checkpoint(folder)) and is_whole(path):
        return path
    raise InputError(f"task.init_checkpoint is {folder}, which has no checkpoint. Check the path.")


def _weights(part: Any) -> list[tf.Variable]:
    found = tf.train.TrackableView(part).descendants()
    return [each for each in found if isinstance(each, tf.Variable) and each.dtype.is_floating]


def restore_run(optimizer: Any, model: tf_keras.Model, path: str, **others: Any) -> None:
    """Loads a run's checkpoint. A weight that has no saved average starts one from its value."""
    inner = optimizers.without_average(optimizer)
    # A moving average holds the optimizer that it wraps one level down.
    key = garden_internals.AVERAGED_OPTIMIZER_KEY
    if not any(key in name for name, _ in tf.train.list_variables(path)):
        as_saved = inner
    else:
        as_saved = tf.train.Checkpoint(**{key: inner}) if inner is optimizer else optimizer
    averages = garden_internals.averages(optimizer)
    mark_unloaded([average for average, _ in averages])
    load_model(model, path, optimizer=as_saved, **others)
    for average, weight in averages:
        if find_non_finite([average]):
            average.assign(weight)
