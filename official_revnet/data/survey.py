"""Measures a sample of the images and boxes before any is written, to choose the image size."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from official_revnet.data import examples
from official_revnet.files import image_files

_IMAGES_OF_EACH_SPLIT = 2_000


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the data looks like.

    Attributes:
      size: The median width and height.
      small_box, large_box: The 5th and 99th percentiles of the boxes' sides, as shares of the
        image's longer side. A box counts as the square of its area.
    """

    training_images: int
    size: tuple[int, int]
    small_box: float
    large_box: float


def measure_sizes(splits: Iterable[Iterable[examples.Example]], training_images: int) -> Survey:
    """Takes each split in shuffled order. Reads only the headers of images."""
    sizes, sides = [], list[float]()
    for split in splits:
        for example in itertools.islice(split, _IMAGES_OF_EACH_SPLIT):
            if size := _size(example):
                sizes.append(size)
                sides += filter(None, (_side(box, example, size) for box in example.boxes))
    # Data without a readable image or a box is refused later, when the reasons are known.
    width, height = map(statistics.median_low, zip(*sizes or [(1, 1)], strict=True))
    small, large = np.quantile(np.array(sides or [1]), [0.05, 0.99], method="inverted_cdf").tolist()
    return Survey(training_images, (width, height), max(small, 0.001), max(large, 0.001))


def _size(example: examples.Example) -> tuple[int, int] | None:
    if isinstance(example.image, Path):
        return example.size or image_files.upright_size(example.image)
    return example.image.shape[1], example.image.shape[0]


def _side(box: examples.Box, example: examples.Example, size: tuple[int, int]) -> float:
    left, top, right, bottom = box.shares(size, example.in_shares)
    return math.sqrt((right - left) * size[0] * (bottom - top) * size[1]) / max(size)
