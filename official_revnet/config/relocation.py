"""Points a config at its data after a folder has been moved or copied.

The paths in `experiment.yaml` and `params.yaml` are absolute, so that Model Garden's own trainer
can use them. They are corrected as the file is loaded; the file is left alone.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from official_revnet.files import manifest
from official_revnet.runs import descriptions


def follow(task: Any, config_file: str) -> None:
    """Moves the data paths along with the folder of `config_file`, which has just been applied."""
    file = Path(config_file).expanduser()
    folder = Path(os.path.abspath(file.parent))  # noqa: PTH100 (Links are to be kept.)
    if prepared := manifest.read(folder):
        for block, key, path in _paths(task):
            if path.is_relative_to(prepared.prepared_in):
                setattr(block, key, str(folder / path.relative_to(prepared.prepared_in)))
    elif manifest.is_prepared(folder) and file.name == manifest.EXPERIMENT_FILE:
        for block, key, path in _paths(task):
            if key == "input_path" and not path.parent.exists() and any(folder.glob(path.name)):
                setattr(block, key, str(folder / path.name))
    elif file.name == descriptions.PARAMS_FILE and (run := descriptions.in_local_folder(folder)):
        for block, key, path in _paths(task) if run.trained_in else ():
            moved = Path(os.path.normpath(folder / os.path.relpath(path, run.trained_in)))
            if not path.parent.exists() and moved.parent.exists():
                setattr(block, key, str(moved))


def _paths(task: Any) -> Iterator[tuple[Any, str, Path]]:
    blocks = [(task.get(name), "input_path") for name in ("train_data", "validation_data")]
    for block, key in (*blocks, (task, "init_checkpoint")):
        value = None if block is None else block.get(key)
        if isinstance(value, str) and Path(value).is_absolute() and "," not in value:
            yield block, key, Path(value)
