"""A run's `revnet.json`, which says what `params.yaml` does not. Reading it needs no TensorFlow."""

import dataclasses
from pathlib import Path
from typing import Any

from official_revnet.files import manifest, stored_json
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit

FILE, PARAMS_FILE = "revnet.json", "params.yaml"
RESTORE = "Restore it from a copy, or remove it and resume."


@dataclasses.dataclass(frozen=True)
class Description:
    """What a model directory says of its run.

    Attributes:
      class_names: By label, if the training data came with names.
      mean_image: The training images' mean, if the task subtracts that.
      trained_in: Where the run lay when it last trained, unless that was a URL.
      size_limit: What larger images are scaled down to before the model gets them.
      data_checksum, pixels, held_out: From the training data's manifest, if it has one.
    """

    experiment: str
    class_names: list[str] | None
    mean_image: list[Any] | None = None
    trained_in: str | None = None
    size_limit: SizeLimit | None = None
    data_checksum: int | None = None
    pixels: Pixels | None = None
    held_out: manifest.HeldOut | None = None


def parse(text: bytes, place: object) -> Description:
    return stored_json.parse(Description, text, place, RESTORE)


def in_local_folder(folder: Path) -> Description | None:
    """Returns the description, or None if the folder is no model directory."""
    return parse(path.read_bytes(), path) if (path := folder / FILE).is_file() else None
