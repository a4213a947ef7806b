"""Cuts an image into overlapping windows, and gives every output one window as its owner.

The image is measured in cells, each as wide as the network's largest stride. A window lies inside
the image and starts on a cell, so the image's real edges are padded as usual. With a stride, `same`
padding depends on whether a size is even. So every window's side also equals the image's, modulo a
cell.

Sizes are Python's integers where they are known while tracing, and tensors otherwise.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from official_revnet.modeling.option_checks import OptionError
from official_revnet.modeling.reach import Reach
from official_revnet.reversible.replay import passes

Size: TypeAlias = Any


@dataclasses.dataclass(frozen=True)
class Margins:
    """The cells at each artificial edge of a window, whose outputs that edge spoils.

    Attributes:
      needs_parity: As for a `Reach`.
    """

    cell: int
    before: int
    after: int
    needs_parity: bool = True

    @classmethod
    def for_reaches(cls, reaches: Sequence[Reach]) -> "Margins":
        """Returns the margins that keep the outputs of all these levels exact."""
        cell = max(each.stride for each in reaches)
        # A cell's last output stands one stride before the cell's end.
        past_the_cell = max(each.after + 1 - each.stride for each in reaches)
        before = max(each.before for each in reaches)
        needs_parity = any(each.needs_parity for each in reaches)
        return cls(cell, divide_up(before, cell), divide_up(past_the_cell, cell), needs_parity)

    @property
    def overlap(self) -> int:
        """The cells that two neighbouring windows share."""
        return self.before + self.after

    @property
    def smallest_tile(self) -> int:
        """The least `tile_size` with which a window owns a cell, at any size of the image."""
        return (self.overlap + 2) * self.cell - 1

    def check_tile(self, tile_size: int) -> None:
        if tile_size < self.smallest_tile:
            raise OptionError(
                f"tile_size is {tile_size}, but this network's tiles must overlap by "
                f"{self.overlap * self.cell} pixels. The smallest tile_size that works is "
                f"{self.smallest_tile}. Several times that is much faster.",
                "tile_size",
            )


class Axis:
    """The fewest windows that cover one side of an image, and no longer than they need be.

    Attributes:
      count: Of the windows.
      side: Of each window, in pixels.
    """

    def __init__(self, length: Size, tile_size: int, margins: Margins) -> None:
        self.length, self._margins = length, margins
        cells, rest = length // margins.cell, length % margins.cell
        to_own = _larger(cells - margins.overlap, 1)
        self.count = divide_up(to_own, (tile_size - rest) // margins.cell - margins.overlap)
        self._step = divide_up(to_own, self.count) * margins.cell
        self.side = _smaller(self._step + margins.overlap * margins.cell + rest, length)

    def start(self, index: tf.Tensor) -> tf.Tensor:
        """Returns a window's first pixel. The last window is moved back into the image."""
        return tf.minimum(index * self._step, self.length - self.side)

    def owned(self, index: tf.Tensor, stride: int) -> tf.Tensor:
        """Returns, for each of a window's outputs at that stride, whether the window owns it."""
        pixels = self.start(index) + stride * tf.range(divide_up(self.side, stride))
        owners = (pixels - self._margins.before * self._margins.cell) // self._step
        return tf.equal(tf.clip_by_value(owners, 0, self.count - 1), index)


@dataclasses.dataclass(frozen=True)
class Window:
    """One window of a grid."""

    grid: "Grid"
    row: tf.Tensor
    column: tf.Tensor

    def corner(self, stride: int = 1) -> list[tf.Tensor]:
        """Returns the place of its first output in the whole map of that stride."""
        top, left = self.grid.rows.start(self.row), self.grid.columns.start(self.column)
        return [top // stride, left // stride]

    def owned(self, stride: int) -> tf.Tensor:
        """Returns a mask of the outputs that it owns, shaped `[height, width, 1]`."""
        rows = self.grid.rows.owned(self.row, stride)
        return rows[:, None, None] & self.grid.columns.owned(self.column, stride)[:, None]


class Grid:
    """The windows of a batch of `channels_last` images, numbered row by row."""

    def __init__(self, images: tf.Tensor, tile_size: int, margins: Margins) -> None:
        self.batch, height, width, _ = sizes_of(images)
        self.rows, self.columns = (Axis(each, tile_size, margins) for each in (height, width))
        self.count = self.rows.count * self.columns.count

    def window(self, index: tf.Tensor) -> Window:
        return Window(self, index // self.columns.count, index % self.columns.count)

    def image_size(self, stride: int = 1) -> list[Size]:
        """Returns the height and width of the whole image's map of that stride."""
        return [divide_up(axis.length, stride) for axis in (self.rows, self.columns)]

    def window_size(self, stride: int = 1) -> list[Size]:
        """Returns the height and width of one window's map of that stride."""
        return [divide_up(axis.side, stride) for axis in (self.rows, self.columns)]


def cut(maps: tf.Tensor, corner: Sequence[tf.Tensor], size: Sequence[Size]) -> tf.Tensor:
    """Returns the part of each map that has this corner, height and width."""
    batch, _, _, channels = sizes_of(maps)
    sizes = [batch, *size, channels]
    if maps.dtype == tf.uint8 and not passes.is_compiled():
        # A GPU has no kernel to slice uint8, so the whole image would go to the host for each part.
        part = tf.bitcast(tf.slice(tf.bitcast(maps, tf.int8), [0, *corner, 0], sizes), tf.uint8)
    else:
        part = tf.slice(maps, [0, *corner, 0], sizes)
    part.set_shape([None if tf.is_tensor(each) else each for each in sizes])
    return part


def add_at(maps: tf.Tensor, corner: Sequence[tf.Tensor], part: tf.Tensor) -> tf.Tensor:
    """Returns `maps` with `part` added at the corner. A loop does that in place."""
    starts, sizes = [0, *corner], sizes_of(part)[:3]
    # A map can have more elements than 32 bits count.
    places = [
        tf.cast(start + tf.range(n), tf.int64) for start, n in zip(starts, sizes, strict=True)
    ]
    return tf.tensor_scatter_nd_add(maps, tf.stack(tf.meshgrid(*places, indexing="ij"), -1), part)


def sizes_of(tensor: tf.Tensor) -> list[Size]:
    """Returns the tensor's shape, with a tensor in place of each unknown size."""
    return [tf.shape(tensor)[axis] if n is None else n for axis, n in enumerate(tensor.shape)]


def divide_up(number: Size, divisor: Size) -> Size:
    return (number + divisor - 1) // divisor


def _smaller(first: Size, second: Size) -> Size:
    return tf.minimum(first, second) if tf.is_tensor(first) else min(first, second)


def _larger(first: Size, second: Size) -> Size:
    return tf.maximum(first, second) if tf.is_tensor(first) else max(first, second)
