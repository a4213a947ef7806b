"""Says what a scanning classifier makes of one image: its classes, and where it saw them."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from official_revnet.images.image_sources import ImageSource
from official_revnet.modeling import place_head
from official_revnet.modeling.tiles.windows import divide_up
from official_revnet.scanning import pools, reading, scanner

# A survey's map is made coarser than the places, to stay within these for an image of any size.
_LONGEST_SIDE, _MOST_VALUES = 2048, 2**24


@dataclasses.dataclass(frozen=True)
class Survey:
    """The result of one scan. Evidence is a place's logit, as if it were the only place.

    Attributes:
      best: The places with the most evidence, for each class.
      evidence: By row, column and class, the most in each square of `coarseness` places a side.
        Where those are all blank, it is minus infinity.
      cell: The pixels from one place to the next.
    """

    probabilities: np.ndarray
    best: pools.Highest
    evidence: np.ndarray
    coarseness: int
    cell: int
    skipped_share: float


class Surveyor:
    """Scans images with a trained classifier.

    Args:
      read_places: Maps a batch of 8-bit pixels to each place's scores, evidence and features.
      to_probabilities: Takes a batch of pooled scores.
    """

    def __init__(
        self,
        read_places: Callable[[tf.Tensor], Sequence[tf.Tensor]],
        to_probabilities: Callable[[tf.Tensor], tf.Tensor],
        pooling: str,
        class_count: int,
        settings: scanner.Settings,
    ) -> None:
        self._to_probabilities, self._pooling = to_probabilities, pooling
        self._class_count, self._cutter = class_count, settings.cutter
        self._for_classes = scanner.Scanner(lambda pixels: read_places(pixels)[:2], settings)
        self._for_features = scanner.Scanner(lambda pixels: read_places(pixels)[2:], settings)

    def survey(self, image: ImageSource) -> Survey:
        size = self._cutter.map_size(image.size)
        values = math.prod(size) * self._class_count
        coarseness = math.ceil(max(max(size) / _LONGEST_SIDE, math.sqrt(values / _MOST_VALUES)))
        evidence = _blank_map([*(divide_up(x, coarseness) for x in size), self._class_count])
        pool, tally = pools.new(self._pooling), scanner.Tally()
        best = pools.Highest(place_head.PLACES_POOLED[place_head.BEST])
        for window, counted, (scores, own) in self._for_classes.scan(reading.View(image), tally):
            pool.add(window, counted, scores)
            best.add(window, counted, own)
            own = np.where(counted[..., None], own, -np.inf)
            _raise_to(evidence, window.first_place, own, coarseness)
        probabilities = self._to_probabilities(tf.constant(pool.result()[None]))[0].numpy()
        cell = self._cutter.margins.cell
        return Survey(probabilities, best, evidence, coarseness, cell, tally.skipped_share)

    def map_evidence(self, image: ImageSource, label: int) -> np.ndarray:
        """Returns one class's evidence for every place, and minus infinity for a blank one."""
        evidence = _blank_map(self._cutter.map_size(image.size))
        for window, counted, maps in self._for_classes.scan(reading.View(image), scanner.Tally()):
            own = np.where(counted, maps[1][..., label], -np.inf)
            _raise_to(evidence, window.first_place, own, 1)
        return evidence

    def embed(self, image: ImageSource) -> np.ndarray:
        """Returns the mean features of the places that are not blank."""
        view = reading.View(image)
        return self._for_features.pool(view, place_head.AVERAGE, scanner.Tally()).result()


def _blank_map(shape: Sequence[int]) -> np.ndarray:
    return np.full(shape, -np.inf, np.float32)


def _raise_to(whole: np.ndarray, first: np.ndarray, part: np.ndarray, coarseness: int) -> None:
    """Raises each square of a coarse map to the most of the places that `part` has in it."""
    for axis in (0, 1):
        squares = (first[axis] + np.arange(part.shape[axis])) // coarseness
        part = np.maximum.reduceat(part, np.unique(squares, return_index=True)[1], axis)
    top, left = first // coarseness
    target = whole[top : top + part.shape[0], left : left + part.shape[1]]
    np.maximum(target, part, out=target)
