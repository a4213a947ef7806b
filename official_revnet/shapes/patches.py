"""Holds an object's mask at the object's own size, however large its image is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from official_revnet.errors import InputError
from official_revnet.shapes import lazy_arrays, windows

_LONGEST_RUN = 2**32 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Patch:
    """The part of a mask outside which it is empty.

    Attributes:
      pixels: Booleans, by row and column.
      left, top: Where they lie in the image.
      size: The image's width and height.
    """

    pixels: np.ndarray
    left: int
    top: int
    size: tuple[int, int]

    @property
    def right(self) -> int:
        return self.left + self.pixels.shape[1]

    @property
    def bottom(self) -> int:
        return self.top + self.pixels.shape[0]

    def moved(self, across: int, down: int, size: tuple[int, int]) -> "Patch":
        """Returns the mask in another image, of `size`, without what falls outside that."""
        left, top = self.left + across, self.top + down
        rows = slice(max(-top, 0), max(size[1] - top, 0))
        columns = slice(max(-left, 0), max(size[0] - left, 0))
        return trimmed(self.pixels[rows, columns], max(left, 0), max(top, 0), size)

    def resized(self, size: tuple[int, int]) -> "Patch":
        """Returns the mask in the same image at another size."""
        if size == self.size or not self.pixels.size:
            return dataclasses.replace(self, size=size)
        corners = np.divide((self.left, self.top, self.right, self.bottom), self.size * 2)
        window = windows.from_shares(corners.tolist(), size)
        width, height = (max(side, 1) for side in windows.size_of(window))
        pixels = lazy_arrays.resized(self.pixels.view(np.uint8), (width, height))[:, :]
        return Patch(pixels, *window[:2], size).moved(0, 0, size)

    def to_whole(self) -> np.ndarray:
        """Returns booleans of the image's height and width."""
        whole = np.zeros(self.size[::-1], bool)
        whole[self.top : self.bottom, self.left : self.right] = self.pixels
        return whole

    def to_runs(self) -> dict[str, Any]:
        """Returns COCO's run-length encoding, which counts down each column of the whole image."""
        width, height = self.size
        if width * height > _LONGEST_RUN:
            raise InputError(
                f"COCO's format holds no mask in an image of {width:,} by {height:,} pixels. Cut "
                f"the image into parts of at most {_LONGEST_RUN:,}."
            )
        columns, rows = np.nonzero(np.diff(np.pad(self.pixels.T, [(0, 0), (1, 1)])))
        # A run that ends at the foot of one column and starts again in the next is one run.
        places, times = np.unique(
            (columns + self.left) * height + rows + self.top, return_counts=True
        )
        changes = places[(times == 1) & (places < width * height)]
        counts = np.diff([0, *changes, width * height]).tolist()
        return coco_masks.frPyObjects({"size": [height, width], "counts": counts}, height, width)


def trimmed(
    pixels: np.ndarray, left: int = 0, top: int = 0, size: tuple[int, int] | None = None
) -> Patch:
    """Returns the smallest patch for `pixels`. By default they are the whole image's."""
    size = size or (pixels.shape[1], pixels.shape[0])
    rows, columns = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return Patch(np.zeros((0, 0), bool), 0, 0, size)
    filled = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(bool, order="C")
    return Patch(filled, left + columns[0], top + rows[0], size)


def joined(parts: Sequence[Patch]) -> Patch:
    """Returns the pixels that any of these masks of one image has."""
    parts = [each for each in parts if each.pixels.size] or parts[:1]
    left, top = min(each.left for each in parts), min(each.top for each in parts)
    right, bottom = max(each.right for each in parts), max(each.bottom for each in parts)
    size = right - left, bottom - top
    pixels = np.any([each.moved(-left, -top, size).to_whole() for each in parts], 0)
    return Patch(pixels, left, top, parts[0].size)
