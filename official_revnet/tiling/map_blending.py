"""Blends the class scores of an image's tiles into one label for each pixel.

A tile's weight fades to nothing at its edge, so the scores have no seam. They are held for one row
of tiles at a time.
"""

import numpy as np

from official_revnet.tiling.grid import LEAST_OVERLAP, Grid


class MapBlender:
    """Takes the logits of each of `grid.windows` in turn."""

    def __init__(self, grid: Grid, class_count: int) -> None:
        self._tile, self._windows = grid.tile, grid.windows[::-1]
        width, height = grid.tile
        self._weights = np.outer(_fading(height), _fading(width))[..., None]
        self._band = np.zeros([height, max(grid.size[0], width), class_count], np.float32)
        self._labels = np.zeros(grid.size[::-1], np.min_scalar_type(class_count - 1))

    def add(self, logits: np.ndarray) -> None:
        """Adds the next tile's, which may be at any resolution."""
        left, top, right, _ = self._windows.pop()
        if logits.shape[:2] != self._tile[::-1]:
            import tensorflow as tf  # `prepare` refuses bad input before it loads this.

            logits = tf.image.resize(logits, self._tile[::-1]).numpy()
        self._band[:, left:right] += self._weights * logits
        next_top = self._windows[-1][1] if self._windows else len(self._labels)
        if finished := next_top - top:
            self._labels[top:next_top] = self._band[:finished, : self._labels.shape[1]].argmax(-1)
            self._band[:-finished] = self._band[finished:]
            self._band[-finished:] = 0

    def result(self) -> np.ndarray:
        """Returns the label of each pixel, by row and column."""
        return self._labels


def _fading(side: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    return np.minimum(from_edge / (LEAST_OVERLAP * side), 1).astype(np.float32)
