"""What a folder of prepared data says of itself, in `prepared.json`. Older folders have none."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from official_revnet.files import stored_json
from official_revnet.images import pixel_scale
from official_revnet.images.size_limit import SizeLimit

FILE, EXPERIMENT_FILE, CLASSES_FILE = "prepared.json", "experiment.yaml", "classes.txt"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """What the user has said of the split. The fields are `prepare`'s flags."""

    group_column: str | None = None
    group_pattern: str | None = None
    no_groups: bool = False
    folds: int | None = None
    fold: int | None = None


@dataclasses.dataclass(frozen=True)
class HeldOut(SplitOptions):
    """How `prepare` made a val split: by this seed, from the source that has this digest.

    Attributes:
      is_strip: Whether it is a part of the one training image.
    """

    seed: int
    source_digest: str
    is_strip: bool = False


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The facts that the records alone do not give quickly.

    Attributes:
      images: How many each split has.
      prepared_in: The folder that the paths in `experiment.yaml` name, wherever it is now.
      checksum: Of the records. It tells one data set from another of the same name.
      limit: What the images were scaled down to, if any was.
      serving_limit: If none was, what larger ones are to be scaled down to for a trained model.
      pixels: How the images became 8-bit RGB, unless they were read as photos are.
      large_files: Those that records name, in place of holding a large image or mask.
      originals: By fingerprint, the user's own files that records refer to.
      validation_inputs: How many images or tiles the network gets in one validation.
      pieces: If the training images were cut into pieces, one for each crop, how many those are.
    """

    experiment: str
    images: dict[str, int]
    prepared_in: str
    checksum: int
    limit: SizeLimit | None = None
    serving_limit: SizeLimit | None = None
    pixels: pixel_scale.Pixels | None = None
    pieces: int | None = None
    held_out: HeldOut | None = None
    validation_inputs: int = 0
    large_files: list[str] = dataclasses.field(default_factory=list)
    originals: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(stored_json.to_text(self), encoding="utf-8")


def read(folder: Path) -> Manifest | None:
    if not (path := folder / FILE).is_file():
        return None
    return stored_json.parse(Manifest, path.read_bytes(), path, "Prepare the data again.")


def beside(records: object) -> Manifest | None:
    """Returns the manifest for an `input_path`, if that names records in one prepared folder."""
    return read(Path(records).parent) if isinstance(records, str) and records else None


def records_pattern(split: str) -> str:
    return f"{split}-*.tfrecord"


def is_prepared(folder: Path) -> bool:
    return (folder / CLASSES_FILE).is_file() and any(folder.glob("*.tfrecord"))


def experiment_of(folder: Path) -> str | None:
    """Returns the experiment's name, which an older folder has only in a comment."""
    if found := read(folder):
        return found.experiment
    path = folder / EXPERIMENT_FILE
    named = path.is_file() and re.search(rb"--experiment=(\w+)", path.read_bytes())
    return named[1].decode() if named else None
