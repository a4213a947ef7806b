"""What every reader of a source produces."""

import dataclasses
import enum
from collections.abc import Callable, Iterable
from pathlib import Path

from official_revnet.labels.examples import Example
from official_revnet.shapes.lazy_arrays import Array

# Takes what was left out, and why.
Skip = Callable[[object, str], None]
# The reason to give for a label file, a row or an entry that matches no image. The audit counts it.
NO_IMAGE = "its image was not found"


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
    read_mask: Callable[[Path], Array] | None = None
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
