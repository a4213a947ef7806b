"""Keeps `history.json`: how a run's settings changed on the way, and what its files last said.

`params.yaml` holds only the latest settings. A run without this file has no history.
"""

import dataclasses
import posixpath
from typing import Any

from official_revnet.errors import InputError
from official_revnet.runs import descriptions, layering, model_dirs

FILE = "history.json"
BATCH_KEY = "task.train_data.global_batch_size"


@dataclasses.dataclass(frozen=True)
class Change:
    """The steps after `step` ran with other settings: by dotted key, the old and the new value."""

    step: int
    settings: dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class History:
    """`forced` has, by dotted key, the run's own value and the one that `--memory` put for it."""

    changes: list[Change] = dataclasses.field(default_factory=list)
    files: layering.FileSettings = dataclasses.field(default_factory=dict)
    forced: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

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
    if not (stored := model_dirs.read_json(model_dir, FILE)):
        return History()
    try:
        changes = [Change(**each) for each in stored["changes"]]
        return History(changes, dict(stored["files"]), dict(stored.get("forced", {})))
    except (ValueError, KeyError, TypeError) as error:
        path = posixpath.join(model_dir, FILE)
        raise InputError(f"{path} is damaged ({error!r}). {descriptions.RESTORE}") from error
