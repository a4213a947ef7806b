"""What every reader of a source produces."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from official_revnet.errors import InputError

CLASSIFICATION, DETECTION = "classification", "detection"
INSTANCE_SEGMENTATION, SEMANTIC_SEGMENTATION = "instance_segmentation", "semantic_segmentation"
TASKS = (CLASSIFICATION, DETECTION, INSTANCE_SEGMENTATION, SEMANTIC_SEGMENTATION)
BACKGROUND = "background"
IGNORED_PIXEL = 255
MAX_OBJECTS = 5_000

_SPLIT_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
SPLITS = tuple(_SPLIT_WORDS)

# Takes what was left out, and why.
Skip = Callable[[object, str], None]


@dataclasses.dataclass(frozen=True)
class Box:
    """One object: left, top, right and bottom in pixels, and its COCO segmentation."""

    label: int
    corners: tuple[float, ...]
    is_crowd: bool = False
    outline: Any = None


@dataclasses.dataclass(frozen=True)
class Example:
    """One image and its labels.

    Attributes:
      name: Unique, and the same wherever the source lies, so that the seeded split is too.
      size: The width and height that its annotations state, if they do.
    """

    name: str
    split: str
    image: Path | np.ndarray
    label: int | None = None
    boxes: tuple[Box, ...] = ()
    mask: Path | None = None
    size: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set as a reader found it.

    Attributes:
      class_names: By label. Complete only once `examples` has been read; empty if not known.
      colours: For masks that are painted in RGB, each colour's label.
    """

    format: str
    task: str
    class_names: list[str]
    examples: Iterable[Example]
    colours: dict[tuple[int, ...], int] = dataclasses.field(default_factory=dict)


def split_named(word: str) -> str | None:
    """The split that a word such as `Validation` or `train2017` stands for."""
    word = re.sub(r"[\d_\- ]+$", "", word.lower())
    return next((split for split, words in _SPLIT_WORDS.items() if word in words), None)


def clean_name(text: str) -> str:
    """One line, with accents composed: macOS stores them apart from their letters."""
    text = unicodedata.normalize("NFC", text).encode(errors="replace").decode()
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())


def choose_task(wanted: str | None, offered: list[str], source_format: str) -> str:
    """Returns the task asked for if the data offers it, and by default the first offered."""
    if wanted and wanted not in offered:
        raise InputError(
            f"--task is {wanted}, but this {source_format} data has labels for "
            f"{' and '.join(offered)} only. Leave --task out."
        )
    return wanted or offered[0]
