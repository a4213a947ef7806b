"""What a model tells a user of one image."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.shapes import lazy_arrays, patches
from official_revnet.shapes.windows import Size


class Place(NamedTuple):
    """Where a classifier saw a class, in pixels from the left and the top, and its logit there."""

    x: float
    y: float
    evidence: float


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """A class, an object or a region that a model found in an image.

    Attributes:
      score: A probability, or for a segmenter the share of the image.
      box: Left, top, right and bottom in pixels.
      patch: An object's mask, at the mask's own size.
      regions: A segmenter's label for each pixel. Slice it as `[top:bottom, left:right]`.
      places: For a classifier that scans, the class's best few, the best first.
    """

    label: int
    name: str
    score: float
    box: tuple[float, ...] | None = None
    patch: patches.Patch | None = dataclasses.field(default=None, repr=False)
    regions: lazy_arrays.Array | None = dataclasses.field(default=None, repr=False)
    places: tuple[Place, ...] = dataclasses.field(default=(), repr=False)

    @property
    def mask(self) -> np.ndarray | None:
        """Booleans of the image's height and width. Each reading makes a new array."""
        if self.regions is not None:
            return self.regions[:, :] == self.label
        return self.patch.to_whole() if self.patch else None

    def as_json(self, with_mask: bool = True) -> dict[str, Any]:
        """Returns it as `--json` prints it, with any mask in COCO's run-length encoding."""
        fields = {"label": self.label, "name": self.name, "score": round(self.score, 6)}
        if self.box:
            fields["box"] = [round(each, 1) for each in self.box]
        if self.places:
            fields["places"] = [
                {"x": round(x, 1), "y": round(y, 1), "evidence": round(evidence, 4)}
                for x, y, evidence in self.places
            ]
        if with_mask and (self.patch or self.regions is not None):
            runs = (self.patch or patches.trimmed(np.asarray(self.mask))).to_runs()
            fields["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return fields

    def as_mark(self) -> Mark:
        score = self.score if self.box else None
        return Mark(self.label, self.name, self.box, self.patch, score, self.regions)


def enlarged(found: list[Finding], size: Size, full_size: Size) -> list[Finding]:
    """Returns what was found in an image of `size`, in the pixels of the same at `full_size`."""
    if size == full_size or not found:
        return found
    scales, shared = np.tile(np.divide(full_size, size), 2), found[0].regions
    across, down = scales[:2].tolist()
    regions = None if shared is None else lazy_arrays.resized(shared, full_size)
    return [
        dataclasses.replace(
            each,
            box=each.box and tuple((scales * each.box).tolist()),
            patch=each.patch and each.patch.resized(full_size),
            regions=regions,
            places=tuple(Place(x * across, y * down, own) for x, y, own in each.places),
        )
        for each in found
    ]
