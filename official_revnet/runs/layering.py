"""Lays a rerun's config files over the settings that the run has stored.

The stored settings already hold what those files said last time, perhaps changed since by a flag.
So a file counts only where it says something new.
"""

import dataclasses
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from official_revnet import dotted

# By a file's name, the value that it gave each dotted key. A block's key has None.
FileSettings = dict[str, dict[str, Any]]

# These say where a run takes place, not what it is, so each command chooses them anew.
PLACE_KEYS = (
    "runtime.distribution_strategy",
    "runtime.tpu",
    "task.train_data.tf_data_service_address",
    "task.validation_data.tf_data_service_address",
)
_DATA_KEYS = ("task.train_data.input_path", "task.validation_data.input_path")


@dataclasses.dataclass(frozen=True)
class Continuation:
    """A run that a command goes on with.

    Attributes:
      params_file: Its stored settings.
      step: That of its newest checkpoint.
      images_seen: How many it has trained on up to that step, counting repeats.
      files_read: What its config files said when it last trained.
      unrecorded: Files that it has read, of which no such record was kept.
    """

    params_file: str
    step: int
    images_seen: int
    files_read: FileSettings
    unrecorded: Sequence[str] = ()


def name_of(path: str) -> str:
    """Names a file in `FileSettings`. Its folder may have moved."""
    return posixpath.basename(path)


def keep_stored_values(
    config: Any, stored: Mapping[str, Any], defaults: Any, files: FileSettings, run: Continuation
) -> None:
    """Takes back what `files`, just applied to `config`, say for the second time.

    Args:
      stored: The run's values by dotted key, from before the files were applied.
      defaults: The experiment's own config. A key that has left its file goes back to this.
    """
    is_repeated: dict[str, bool] = {}
    for name, now in files.items():
        then = run.files_read.get(name, {})
        if name in run.unrecorded:
            then = {key: value for key, value in now.items() if key not in _DATA_KEYS}
        for key in sorted(then.keys() - now.keys()):
            if key not in is_repeated:
                dotted.assign(config, key, dotted.read(defaults, key))
            is_repeated[key] = False
        is_repeated |= {key: key in then and then[key] == now[key] for key in now}
    new = [key for key, repeated in is_repeated.items() if not repeated]
    for key in is_repeated.keys() & stored.keys() - {*new, *PLACE_KEYS}:
        if not any(each.startswith(f"{key}.") for each in new):
            dotted.assign(config, key, stored[key])
