"""Pools an image's scores window by window, and says which places get a gradient.

The results are those of `modeling.place_head.pool`. Of places that tie, the first ones in the map
are taken. Places tie where they see the same, or where a ReLU is off, so any of them gives the
weights the same gradient.
"""

import abc
from collections.abc import Iterator

import numpy as np

from official_revnet.modeling import place_head
from official_revnet.scanning.cutting import Cutter, Piece
from official_revnet.shapes.windows import Size


class Pool(abc.ABC):
    """The pool of one image. A place is a row and a column of its whole map."""

    @abc.abstractmethod
    def add(self, window: Piece, counted: np.ndarray, scores: np.ndarray) -> None:
        """Takes the places that a window owns: whether each counts, and its scores."""

    @abc.abstractmethod
    def result(self) -> np.ndarray:
        """Returns one number for each score."""

    @abc.abstractmethod
    def spread(
        self, gradient: np.ndarray, cutter: Cutter, size: Size
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        """Turns the result's gradient into pieces to run again, each with that of its own map."""


class Average(Pool):
    def __init__(self) -> None:
        self._total: np.ndarray | float = 0.0
        self._count = 0
        self._windows: list[tuple[Piece, np.ndarray]] = []

    def add(self, window: Piece, counted: np.ndarray, scores: np.ndarray) -> None:
        self._total += scores.sum((0, 1), np.float64, where=counted[..., None])
        self._count += int(counted.sum())
        self._windows.append((window, np.packbits(counted, -1)))

    def result(self) -> np.ndarray:
        return np.asarray(self._total / self._count, np.float32)

    def spread(
        self, gradient: np.ndarray, cutter: Cutter, size: Size
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        for window, bits in self._windows:
            counted = np.unpackbits(bits, -1, len(window.columns.places))
            upstream = np.zeros([*window.map_size, len(gradient)], np.float32)
            upstream[window.owned] = counted[..., None] * (gradient / self._count)
            yield window, upstream


class Highest(Pool):
    """The mean of each score's `count` highest values.

    Attributes:
      values, places: The highest first, by rank and score. An image may have fewer than `count`.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self.values, self.places = np.empty([0, 0], np.float32), np.empty([0, 0, 2], int)

    def add(self, window: Piece, counted: np.ndarray, scores: np.ndarray) -> None:
        own, everywhere = scores[counted], np.argwhere(counted) + window.first_place
        values, places, columns = [*self.values], [*self.places], np.arange(own.shape[1])
        for _ in range(min(self._count, len(own))):
            best = own.argmax(0)  # It takes a NaN, which must reach the loss.
            values.append(own[best, columns])
            places.append(everywhere[best])
            own[best, columns] = -np.inf
        self.values, self.places = np.stack(values), np.stack(places)
        keys = self.places[..., 1], self.places[..., 0], -self.values, ~np.isnan(self.values)
        kept = np.lexsort(keys, axis=0)[: self._count]
        self.values, self.places = self.values[kept, columns], self.places[kept, columns]

    def result(self) -> np.ndarray:
        return self.values.mean(0)

    def spread(
        self, gradient: np.ndarray, cutter: Cutter, size: Size
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        ranks, scores = np.nonzero(np.broadcast_to(gradient, self.values.shape))
        places = self.places[ranks, scores]
        for piece, own in cutter.cover(size, places):
            upstream = np.zeros([*piece.map_size, len(gradient)], np.float32)
            rows, columns = (places[own] - piece.first_place).T
            shares = gradient[scores[own]] / len(self.values)
            upstream[piece.owned][rows, columns, scores[own]] = shares
            yield piece, upstream


def new(pooling: str) -> Pool:
    count = place_head.PLACES_POOLED.get(pooling)
    return Highest(count) if count else Average()
