"""What every reader of a source produces."""

import dataclasses
import enum
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from official_revnet.labels.examples import Example
from official_revnet.shapes.lazy_arrays import Array

# Takes what was left out, and why.
Skip = Callable[[object, str], None]
# The reason to give for a label file, a row or an entry that matches no image. The audit counts it.
NO_IMAGE = "its image was not found"


class Column(NamedTuple):
    """What some tables say of each image, besides its label. `values` is by its `key_of`."""

    name: str
    values: dict[str, str]
    files: list[Path]


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set as a reader found it.

    Attributes:
      class_names: By label. Complete only once `examples` has been read; empty if not known.
      read_mask: Reads a mask file as labels.
      notes: What the reader has assumed, in sentences. Also complete only after `examples`.
      files: Those that it has read besides each example's own, such as lists of classes and splits.
      warnings: Signs that it was misread, in sentences. The audit adds them after `examples`.
      find_column: Takes patterns for a header, the likelier first, and searches the tables.
    """

    format: str
    task: str
    class_names: list[str]
    examples: Iterable[Example]
    read_mask: Callable[[Path], Array] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    files: list[Path] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    find_column: Callable[[Sequence[str]], Column | None] = lambda patterns: None


class Certainty(enum.IntEnum):
    """How sure a reader is that a folder is in its format."""

    DOUBTFUL = 0  # It is read that way only if the user says so.
    POSSIBLE = 1  # It gives way to any likelier reading.
    LIKELY = 2
    SURE = 3


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has said about a source. Each narrows the ways in which it may be read."""

    task: str | None = None
    format: str | None = None
    label_column: str | None = None
    group_column: str | None = None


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


def key_of(image: Path | str | bytes) -> str:
    """Returns what is the same for a file's relative and absolute paths."""
    return os.path.abspath(os.fsdecode(image))  # noqa: PTH100 (Links must not be resolved.)
