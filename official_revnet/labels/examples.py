"""One image with its labels, as a reader of a source gives it."""

import dataclasses
import re
import unicodedata
from pathlib import Path
from typing import Any, cast

import numpy as np

from official_revnet.shapes.lazy_arrays import Array

CLASSIFICATION, DETECTION = "classification", "detection"
INSTANCE_SEGMENTATION, SEMANTIC_SEGMENTATION = "instance_segmentation", "semantic_segmentation"
MULTILABEL_CLASSIFICATION = "multilabel_classification"
BACKGROUND = "background"
IGNORED_PIXEL = 255
# In one image, or for tiles in one piece.
MAX_OBJECTS = 5_000

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Box:
    """One object.

    Attributes:
      corners: Left, top, right and bottom.
      outline: Its segmentation, in any of COCO's forms or as a `Patch`.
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
      regions: The labels in `mask`, once that has been read.
      origin: The file that annotates it, if one does. One file may give an image's boxes in
        several examples.
      labels: Its classes, if it may have several. With a `mask`, those that it holds.
      part: If only a window of the image is in its split, that one, in shares of the sides.
    """

    name: str
    split: str
    image: Path | np.ndarray
    label: int | None = None
    boxes: tuple[Box, ...] = ()
    mask: Path | None = None
    regions: Array | None = None
    size: tuple[int, int] | None = None
    in_shares: bool = False
    origin: str = ""
    labels: tuple[int, ...] | None = None
    part: tuple[float, ...] | None = None

    @property
    def classes(self) -> set[int]:
        """Every class that its label names."""
        own = () if self.label is None else (self.label,)
        return {*own, *(self.labels or ()), *(box.label for box in self.boxes)}

    @property
    def file(self) -> Path:
        """The image, where that is known to be a file."""
        return cast(Path, self.image)


def clean_name(text: str) -> str:
    """Returns the text as one line with accents composed, since macOS stores them apart."""
    text = unicodedata.normalize("NFC", text).encode(errors="replace").decode()
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
