"""What a model tells a user of one image."""

import dataclasses
from typing import Any

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.shapes import patches


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """A class, an object or a region that a model found in an image.

    Attributes:
      score: A probability, or for a segmenter the share of the image.
      box: Left, top, right and bottom in pixels.
      patch: Its mask, at the mask's own size.
    """

    label: int
    name: str
    score: float
    box: tuple[float, ...] | None = None
    patch: patches.Patch | None = dataclasses.field(default=None, repr=False)

    @property
    def mask(self) -> np.ndarray | None:
        """Booleans of the image's height and width. Each reading makes a new array."""
        return self.patch.to_whole() if self.patch else None

    def as_json(self) -> dict[str, Any]:
        """Returns it as `--json` prints it, with any mask in COCO's run-length encoding."""
        fields = {"label": self.label, "name": self.name, "score": round(self.score, 6)}
        if self.box:
            fields["box"] = [round(each, 1) for each in self.box]
        if self.patch:
            runs = self.patch.to_runs()
            fields["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return fields

    def as_mark(self) -> Mark:
        return Mark(self.label, self.name, self.box, self.patch, self.score if self.box else None)
