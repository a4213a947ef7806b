"""What is kept of each window's feature map: the outputs that it owns, or only their pool.

A collector turns a window's map into a part, and says where in a total that part is added. Parts
never overlap but for zeros, so the gradient of a part is the same place of the total's gradient.
"""

import abc
import dataclasses
from typing import Any

import tensorflow as tf

from official_revnet.modeling.tiles.windows import Grid, Size, Window


@dataclasses.dataclass(frozen=True)
class Collector(abc.ABC):
    """Collects one `channels_last` feature map, of this stride, width and type."""

    stride: int
    channels: int
    dtype: tf.DType

    @abc.abstractmethod
    def zeros(self, grid: Grid) -> tf.Tensor:
        """Returns the total before the first window."""

    @abc.abstractmethod
    def part(self, maps: tf.Tensor, window: Window) -> tf.Tensor:
        """Returns what one window adds to the total."""

    @abc.abstractmethod
    def corner(self, window: Window) -> list[tf.Tensor]:
        """Returns where in the total a window's part goes."""

    @abc.abstractmethod
    def result(self, total: tf.Tensor, grid: Grid) -> tf.Tensor:
        """Returns what the whole image would have given."""

    def _owned(self, maps: tf.Tensor, window: Window, others: Any) -> tf.Tensor:
        return tf.where(window.owned(self.stride), maps, tf.constant(others, maps.dtype))


class Whole(Collector):
    """Puts the whole map together."""

    def zeros(self, grid: Grid) -> tf.Tensor:
        return tf.zeros([grid.batch, *grid.image_size(self.stride), self.channels], self.dtype)

    def part(self, maps: tf.Tensor, window: Window) -> tf.Tensor:
        return self._owned(maps, window, 0)

    def corner(self, window: Window) -> list[tf.Tensor]:
        return window.corner(self.stride)

    def result(self, total: tf.Tensor, grid: Grid) -> tf.Tensor:
        return total


class _Pool(Collector):
    """Keeps a few numbers for each window and channel. The result is `[batch, channels]`."""

    _NUMBERS_PER_CHANNEL = 1

    def zeros(self, grid: Grid) -> tf.Tensor:
        width = self._NUMBERS_PER_CHANNEL * self.channels
        shape: list[Size] = [grid.batch, grid.rows.count, grid.columns.count, width]
        return tf.zeros(shape, self._wide_dtype)

    def corner(self, window: Window) -> list[tf.Tensor]:
        return [window.row, window.column]

    @property
    def _wide_dtype(self) -> tf.DType:
        """Half precision could neither sum nor count so many outputs."""
        return tf.float64 if self.dtype == tf.float64 else tf.float32


@dataclasses.dataclass(frozen=True)
class Average(_Pool):
    """Gives each channel's mean.

    Attributes:
      counted: For each image, how many rows and columns of its map count. By default all do.
    """

    counted: tf.Tensor | None = None

    def part(self, maps: tf.Tensor, window: Window) -> tf.Tensor:
        owned = tf.cast(self._owned(maps, window, 0), self._wide_dtype)
        if self.counted is not None:
            owned = _keep_top_left(owned, self.counted - tf.stack(window.corner(self.stride)))
        return tf.reduce_sum(owned, [1, 2], keepdims=True)

    def result(self, total: tf.Tensor, grid: Grid) -> tf.Tensor:
        sizes = [grid.image_size(self.stride)] if self.counted is None else self.counted
        area = tf.reduce_prod(tf.cast(sizes, total.dtype), 1, keepdims=True)
        return tf.cast(tf.reduce_sum(total, [1, 2]) / area, self.dtype)


def average_top_left(maps: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """Does for whole maps what `Average` does with `counted`."""
    sums = tf.reduce_sum(tf.cast(_keep_top_left(maps, sizes), tf.float32), [1, 2])
    return sums / tf.reduce_prod(tf.cast(sizes, tf.float32), 1, keepdims=True)


def _keep_top_left(maps: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """Sets all of each map to zero but its first rows and columns. `sizes` is `[batch, 2]`."""
    rows, columns = (tf.range(tf.shape(maps)[x + 1]) < sizes[:, x, None] for x in (0, 1))
    return maps * tf.cast(rows[:, :, None, None] & columns[:, None, :, None], maps.dtype)


class Maximum(_Pool):
    """Gives each channel's maximum. Outputs that tie share its gradient, as in `tf.reduce_max`."""

    _NUMBERS_PER_CHANNEL = 2

    def part(self, maps: tf.Tensor, window: Window) -> tf.Tensor:
        owned = tf.cast(self._owned(maps, window, -float("inf")), self._wide_dtype)
        highest = tf.reduce_max(owned, [1, 2], keepdims=True)
        ties = tf.reduce_sum(tf.cast(owned == highest, owned.dtype), [1, 2], keepdims=True)
        return tf.concat([highest, ties], -1)

    def result(self, total: tf.Tensor, grid: Grid) -> tf.Tensor:
        highest, ties = tf.split(total, 2, -1)
        fixed = tf.stop_gradient(highest)
        best = tf.reduce_max(fixed, [1, 2], keepdims=True)
        shares = tf.stop_gradient(ties) * tf.cast(fixed == best, total.dtype)
        shares /= tf.reduce_sum(shares, [1, 2], keepdims=True)
        # The second term is zero, and carries the gradient.
        pooled = best[:, 0, 0] + tf.reduce_sum(shares * (highest - fixed), [1, 2])
        return tf.cast(pooled, self.dtype)


POOLS: dict[str, type[Collector]] = {"average": Average, "max": Maximum}
