"""What every reader of a source produces."""

import dataclasses
import enum
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np

CLASSIFICATION, DETECTION = "classification", "detection"
INSTANCE_SEGMENTATION, SEMANTIC_SEGMENTATION = "instance_segmentation", "semantic_segmentation"
TASKS = (CLASSIFICATION, DETECTION, INSTANCE_SEGMENTATION, SEMANTIC_SEGMENTATION)
BACKGROUND = "background"
IGNORED_PIXEL = 255
MAX_OBJECTS = 5_000

SPLITS = ("train", "val", "test")

# Takes what was left out, and why.
Skip = Callable[[object, str], None]
# The reason to give for a label file, a row or an entry that matches no image. The audit counts it.
NO_IMAGE = "its image was not found"


@dataclasses.dataclass(frozen=True)
class Box:
    """One object.

    Attributes:
      corners: Left, top, right and bottom.
      outline: Its segmentation, in any of COCO's forms.
      area: In pixels, if the annotation states it.
      is_difficult: It is trained on, but neither missing it nor finding it counts in a score.
    """

    label: int
    corners: tuple[float, ...]
    is_crowd: bool = False
    outline: Any = None
    area: float | None = None
    is_difficult: bool = False

    def shares(self, size: tuple[int, int], in_shares: bool) -> tuple[float, ...]:
        """Returns the corners as shares of an image of `size`, inside it and in order."""
        width, height = (1, 1) if in_shares else size
        left, right = sorted(min(max(x / width, 0.0), 1.0) for x in self.corners[::2])
        top, bottom = sorted(min(max(y / height, 0.0), 1.0) for y in self.corners[1::2])
        return left, top, right, bottom


@dataclasses.dataclass(frozen=True)
class Example:
    """One image and its labels.

    Attributes:
      name: Unique, and the same wherever the source lies, so that the seeded split is too.
      size: The width and height that its annotations state, if they do.
      in_shares: Whether its boxes and polygons are in shares of the image's sides, not in pixels.
      origin: The file that annotates it, if one does. One file may give an image's boxes in
        several examples.
    """

    name: str
    split: str
    image: Path | np.ndarray
    label: int | None = None
    boxes: tuple[Box, ...] = ()
    mask: Path | None = None
    size: tuple[int, int] | None = None
    in_shares: bool = False
    origin: str = ""

    @property
    def file(self) -> Path:
        """The image, where that is known to be a file."""
        return cast(Path, self.image)


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set as a reader found it.

    Attributes:
      class_names: By label. Complete only once `examples` has been read; empty if not known.
      read_mask: Reads a mask file as labels.
      notes: What the reader has assumed, in sentences. Also complete only after `examples`.
      files: Those that it has read besides each example's own, such as lists of classes and splits.
      warnings: Signs that it was misread, in sentences. The audit adds them after `examples`.
    """

    format: str
    task: str
    class_names: list[str]
    examples: Iterable[Example]
    read_mask: Callable[[Path], np.ndarray] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    files: list[Path] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


class Certainty(enum.IntEnum):
    """How sure a reader is that a folder is in its format."""

    DOUBTFUL = 0  # It is read that way only if the user says so.
    POSSIBLE = 1  # It gives way to any likelier reading.
    LIKELY = 2
    SURE = 3


@dataclasses.dataclass(frozen=True)
class Reading:
    """One way to understand a folder.

    Attributes:
      description: What the folder would be, for a user who has to choose.
      tasks: Those that it has labels for, the default first.
      read: Takes the task.
      explains_folders: Whether it shows that the folders are not classes.
      doubt: If the labels would mean something else for each task, the question to ask the user.
    """

    description: str
    tasks: list[str]
    read: Callable[[str, Skip], Source]
    certainty: Certainty = Certainty.LIKELY
    explains_folders: bool = False
    doubt: str = ""


class UnusableError(ValueError):
    """An example must be left out. The message says why."""


def clean_name(text: str) -> str:
    """Returns the text as one line with accents composed, since macOS stores them apart."""
    text = unicodedata.normalize("NFC", text).encode(errors="replace").decode()
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
