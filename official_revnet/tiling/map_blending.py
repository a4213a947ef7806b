"""Blends the class scores of an image's tiles into one label for each pixel.

A tile's weight fades to nothing at its edge, so the scores have no seam. They are kept for one row
of tiles at a time, on disk if that is long.
"""

import itertools
import tempfile
import weakref

import numpy as np

from official_revnet.shapes import lazy_arrays
from official_revnet.tiling.grid import LEAST_OVERLAP, Grid

_MOST_BYTES_HELD = 2**24


class MapBlender:
    """Takes the logits of each of `grid.windows` in turn."""

    def __init__(self, grid: Grid, class_count: int) -> None:
        self._tile, self._size, self._windows = grid.tile, grid.size, grid.windows[::-1]
        width, height = grid.tile
        self._weights = np.outer(_fading(height), _fading(width))[..., None]
        self._next_tops = dict(
            itertools.pairwise([*sorted({x[1] for x in grid.windows}), grid.size[1]])
        )
        # The row's scores by column, so that those of one tile lie together.
        self._row = tempfile.SpooledTemporaryFile(_MOST_BYTES_HELD)  # noqa: SIM115
        weakref.finalize(self, self._row.close)
        dtype = np.min_scalar_type(class_count - 1)
        self._labels, self._result = lazy_arrays.new_zeros(grid.size, dtype)

    def add(self, logits: np.ndarray) -> None:
        """Adds the next tile's, which may be at any resolution."""
        left, top, _, _ = self._windows.pop()
        if logits.shape[:2] != self._tile[::-1]:
            import tensorflow as tf  # `prepare` refuses bad input before it loads this.

            logits = tf.image.resize(logits, self._tile[::-1]).numpy()
        scores = np.zeros([*self._tile, logits.shape[2]], np.float32)
        self._row.seek(start := left * scores[0].nbytes)
        self._row.readinto(scores.data)
        scores += (self._weights * logits).swapaxes(0, 1)
        # No later tile reaches the columns before the next one, in the rows above the next row.
        is_last = not self._windows or self._windows[-1][1] != top
        right, bottom = self._size[0] if is_last else self._windows[-1][0], self._next_tops[top]
        done, rows = scores[: right - left], bottom - top
        self._labels[top:bottom, left:right] = done[:, :rows].argmax(-1).T
        done[:, :-rows] = done[:, rows:]
        done[:, -rows:] = 0
        self._row.seek(start)
        self._row.write(scores.data)

    def result(self) -> lazy_arrays.Array:
        """Returns the label of each pixel, by row and column."""
        return self._result


def _fading(side: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    return np.minimum(from_edge / (LEAST_OVERLAP * side), 1).astype(np.float32)
