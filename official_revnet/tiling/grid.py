"""Lays overlapping tiles over an image, and cuts them out."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from official_revnet.images.fitting import Fitting
from official_revnet.images.image_sources import ImageSource
from official_revnet.shapes.windows import Size, Window

# Neighbours share at least this much of a tile's side.
LEAST_OVERLAP = 0.25
SMALLEST_TILE, _SMALLEST_CELL = 32, 256


def tile_shape(fitting: Fitting) -> Size:
    """Returns a tile whose longer side is `tile_size`, in the proportions of a network's input."""
    size, longer = fitting.input_size[:2], fitting.tile_size or 0
    height, width = (max(round(side * longer / max(size)), 1) for side in size)
    return width, height


def cell_shape(fitting: Fitting, size: Size) -> Size:
    """Returns the parts of an image of `size` for which mistakes are counted and shown."""
    width, height = (max(side, _SMALLEST_CELL) for side in tile_shape(fitting))
    return (width, height) if fitting.tile_size else size


def cut(image: ImageSource, fitting: Fitting) -> Iterator[Image.Image]:
    """Yields the tiles, row by row. A small image is padded, so its objects keep their size."""
    for window in Grid(image.size, tile_shape(fitting)).windows:
        yield image.read_padded(window, fitting.mean_colour)


class Grid:
    """The fewest evenly spaced tiles that cover an image.

    Attributes:
      windows: Row by row. They reach beyond the image only where it is smaller than a tile.
    """

    def __init__(self, size: Size, tile: Size) -> None:
        self.size, self.tile = size, tile
        self._starts = lefts, tops = [*map(_spread, size, tile)]
        self.windows: list[Window] = [
            (left, top, left + tile[0], top + tile[1])
            for top in tops.tolist()
            for left in lefts.tolist()
        ]

    def overlapping_pairs(self) -> Iterator[tuple[int, int]]:
        """Yields the indices of each two windows that share pixels, once."""
        near_columns, near_rows = (
            np.argwhere(abs(starts[:, None] - starts) < side).tolist()
            for starts, side in zip(self._starts, self.tile, strict=True)
        )
        for rows, columns in itertools.product(near_rows, near_columns):
            first, second = np.multiply(rows, len(self._starts[0])) + columns
            if first < second:
                yield int(first), int(second)

    def clearance(self, box: Sequence[float], window: Sequence[float]) -> float:
        """Returns how far a box stays from the window's edges, other than the image's own."""
        gaps = [box[x] - window[x] for x in (0, 1) if window[x] > 0]
        gaps += [window[x + 2] - box[x + 2] for x in (0, 1) if window[x + 2] < self.size[x]]
        return min(gaps, default=math.inf)

    def best_clearance(self, box: Sequence[float]) -> float:
        """Returns the greatest `clearance` that any window gives a box."""
        by_axis = []
        for axis, starts in enumerate(self._starts):
            before, after = box[axis] - starts, starts + self.tile[axis] - box[axis + 2]
            before, after = np.r_[math.inf, before[1:]], np.r_[after[:-1], math.inf]
            by_axis.append(np.minimum(before, after).max())
        return min(by_axis)


def _spread(length: int, tile: int) -> np.ndarray:
    excess = max(length - tile, 0)
    count = math.ceil(excess / max(int(tile * (1 - LEAST_OVERLAP)), 1)) + 1
    return np.linspace(0, excess, count).round().astype(int)
