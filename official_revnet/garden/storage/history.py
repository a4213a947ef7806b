"""Keeps `history.json`: how a run's settings changed on the way, and what its files last said.

`params.yaml` holds only the latest settings. Runs of the first two releases have no history.
"""

import dataclasses
import posixpath
from typing import Any

from official_revnet.errors import InputError
from official_revnet.garden.config import layering
from official_revnet.garden.storage import json_files, model_dirs

FILE = "history.json"
BATCH_KEY = "task.train_data.global_batch_size"


@dataclasses.dataclass(frozen=True)
class Change:
    """The steps after `step` ran with other settings: by dotted key, the old and the new value."""

    step: int
    settings: dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class History:
    changes: list[Change] = dataclasses.field(default_factory=list)
    files: layering.FileSettings = dataclasses.field(default_factory=dict)

    def count_images(self, step: int, latest_batch: int) -> int:
        """Returns how many images the first `step` steps have trained on."""
        images, batch = 0, latest_batch
        for change in reversed(self.changes):
            if BATCH_KEY in change.settings:
                images += batch * max(step - change.step, 0)
                step, batch = min(step, change.step), change.settings[BATCH_KEY][0]
        return images + batch * step

    def write(self, model_dir: str) -> None:
        model_dirs.write_json(model_dir, FILE, dataclasses.asdict(self))


def read(model_dir: str) -> History:
    if not (stored := json_files.read(path := posixpath.join(model_dir, FILE))):
        return History()
    try:
        return History([Change(**each) for each in stored["changes"]], dict(stored["files"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). {json_files.RESTORE}") from error
