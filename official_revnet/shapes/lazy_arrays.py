"""Arrays of an image's size that are read or computed only where they are sliced.

The functions here take an ordinary array too, and then return one.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.shapes import windows
from official_revnet.shapes.windows import Size, Window

_BLOCK_SIDE, _PIXELS_READ_AHEAD, _CHUNK_SIDE = 1024, 2**24, 512


class LazyArray:
    """Gives a NumPy array for `[top:bottom, left:right]`. That must not be changed.

    Args:
      read: Returns one window. It is asked for about a million pixels at a time.
      cost: How many pixels `read` handles for each that it returns.
      is_striped: Whether a whole row takes no longer to read than a part of it. What lies to the
        right of a window is then kept for the next ones.
    """

    def __init__(
        self,
        size: Size,
        read: Callable[[Window], np.ndarray],
        cost: float = 1,
        is_striped: bool = False,
    ) -> None:
        self.shape, self.is_striped = (size[1], size[0]), is_striped
        self._read, self._side = read, max(int(_BLOCK_SIDE / math.sqrt(max(cost, 1))), 1)
        self._kept: tuple[Window, np.ndarray] | None = None

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (range(side)[part] for side, part in zip(self.shape, index, strict=True))
        if not (rows and columns and rows.step == columns.step == 1):
            raise IndexError(f"{index} is empty or has a step. Give [top:bottom, left:right].")
        window = left, top, right, bottom = columns.start, rows.start, columns.stop, rows.stop
        if not self.is_striped:
            return self.read_once(window)
        if not ((kept := self._kept) and _holds(kept[0], window)):
            kept = self._kept = None
            end = min(max(left + _PIXELS_READ_AHEAD // len(rows), right), self.shape[1])
            kept = self._kept = (left, top, end, bottom), self.read_once((left, top, end, bottom))
        return kept[1][windows.slices(windows.moved(window, -kept[0][0], -kept[0][1]))]

    def blocks(self, window: Window) -> Iterator[Window]:
        """Splits a window into the parts that are best read at once."""
        width = windows.size_of(window)[0] if self.is_striped else self._side
        return windows.split(window, (width, max(self._side**2 // width, 1)))

    def read_once(self, window: Window) -> np.ndarray:
        """Returns a window, without reading ahead."""
        result: Any = None
        for block in self.blocks(window):
            values = self._read(block)
            if block == window:
                return values
            if result is None:
                result = np.empty(windows.size_of(window)[::-1] + values.shape[2:], values.dtype)
            result[windows.slices(windows.moved(block, -window[0], -window[1]))] = values
        return result


Array = np.ndarray | LazyArray


def size_of(array: Array) -> Size:
    return array.shape[1], array.shape[0]


def parts(array: Array) -> Iterator[tuple[Window, np.ndarray]]:
    """Yields all of an array, in parts that each fit in memory."""
    whole = windows.whole(size_of(array))
    if isinstance(array, np.ndarray):
        yield whole, array
    else:
        yield from ((window, array.read_once(window)) for window in array.blocks(whole))


def held_if_small(array: Array) -> Array:
    return array if windows.is_large(size_of(array)) else array[:, :]


def cropped(array: Array, window: Window) -> Array:
    if isinstance(array, np.ndarray):
        return array[windows.slices(window)]
    return LazyArray(
        windows.size_of(window),
        lambda part: array[windows.slices(windows.moved(part, *window[:2]))],
    )


def mapped(array: Array, change: Callable[[np.ndarray], np.ndarray]) -> Array:
    """Applies a function that treats each pixel by itself."""
    if isinstance(array, np.ndarray):
        return change(array)
    return LazyArray(size_of(array), lambda part: change(array[windows.slices(part)]))


def resized(labels: Array, size: Size) -> Array:
    """Gives each pixel of a new size the label of the nearest. A large result is lazy."""
    if (old := size_of(labels)) == size:
        return held_if_small(labels) if isinstance(labels, LazyArray) else labels
    if isinstance(labels, np.ndarray) and not windows.is_large(size):
        return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))

    def read(window: Window) -> np.ndarray:
        columns, rows = (
            (2 * np.arange(window[x], window[x + 2]) + 1) * old[x] // (2 * size[x]) for x in (0, 1)
        )
        part = labels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return part[rows - rows[0]][:, columns - columns[0]]

    is_striped = isinstance(labels, LazyArray) and labels.is_striped
    return held_if_small(LazyArray(size, read, math.prod(old) / math.prod(size), is_striped))


def new_zeros(size: Size, dtype: np.dtype) -> tuple[Any, Array]:
    """Returns an array to assign slices of, and one to read them. A large one is on disk."""
    if not windows.is_large(size):
        return (held := np.zeros(size[::-1], dtype)), held
    import zarr  # Slow to import, and only large images need it.

    folder = tempfile.TemporaryDirectory(prefix="revnet-")
    stored = zarr.create_array(
        folder.name, shape=size[::-1], chunks=(_CHUNK_SIDE, _CHUNK_SIDE), dtype=dtype
    )

    def read(window: Window, _: object = folder) -> np.ndarray:  # The folder lasts as this does.
        return np.asarray(stored[windows.slices(window)])

    return stored, LazyArray(size, read)


def _holds(outer: Window, inner: Window) -> bool:
    return all(outer[x] <= inner[x] and inner[x + 2] <= outer[x + 2] for x in (0, 1))
