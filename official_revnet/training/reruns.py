"""Refuses a run that would spoil what a model directory already holds."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.storage import model_dirs
from official_revnet.modeling import options

# These leave the meaning of the weights alone.
_MAY_CHANGE = re.compile(
    rf".*\.({'|'.join(name for name, field in options.FIELDS.items() if field['may_change'])}"
    r"|use_sync_bn|norm_momentum|\w*drop\w*_rate|output_softmax"
    r"|(detection_generator|roi_generator|roi_sampler|mask_sampler)\..*)"
)


@contextlib.contextmanager
def exclusive(model_dir: str) -> Iterator[None]:
    """Makes the directory, and holds a lock on it that ends with the process. URLs get no lock."""
    if "://" in model_dir:
        tf.io.gfile.makedirs(model_dir)
        yield
        return
    folder = Path(model_dir)
    created = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot use {folder}: {error}. Choose another --model_dir.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(
            f"Another run is training in {folder}. Stop it, or choose another --model_dir."
        ) from None
    except OSError:
        pass  # Some network file systems have no locks.
    try:
        yield
    finally:
        os.close(descriptor)
        with contextlib.suppress(OSError):
            for each in created:
                each.rmdir()  # Succeeds only if the run was refused before it wrote anything.


def refuse_other_data(model_dir: str, prepared: Path) -> None:
    """For a `model_dir` that was named after the data: other data may have had that name."""
    before, now = model_dirs.data_checksum(model_dir), manifest.read(prepared)
    if before is not None and now and before != now.checksum:
        raise InputError(
            f"{model_dir} holds a run on other data. Give a new --model_dir, or to go on with "
            f"that run on this data, add --model_dir={model_dir}"
        )


def refuse_other_network(
    model_dir: str, config: config_definitions.ExperimentConfig, trains: bool
) -> None:
    """Compares with `params.yaml`. Without that, only the weights' shapes are checked, later."""
    stored = model_dirs.stored_params(model_dir)
    if stored is None:
        return
    before, now = (_fixed_settings(each, trains) for each in (stored, config.as_dict()))
    changes = [
        f"\n  {key}: {before[key]} there, {value} here"
        for key, value in now.items()
        if before.get(key, value) != value
    ]
    if changes:
        raise InputError(
            f"{model_dir} holds another network:{''.join(changes)}\nUse a new --model_dir, or add "
            f"--config_file={model_dir}/params.yaml to go on with that one."
        )


def _fixed_settings(params: dict[str, Any], trains: bool) -> dict[str, Any]:
    settings = dict(_leaves(params["task"].get("model"), "task.model"))
    settings["the channels of task.model.input_size"] = settings.pop("task.model.input_size", [])[
        -1:
    ]
    if trains:  # Another optimizer could not use the saved state.
        key = "trainer.optimizer_config.optimizer.type"
        settings[key] = dict(_leaves(params.get("trainer"), "trainer")).get(key)
    return {key: value for key, value in settings.items() if not _MAY_CHANGE.fullmatch(key)}


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{key}.{name}")
    else:
        yield key, list(value) if isinstance(value, tuple) else value
