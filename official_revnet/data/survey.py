"""Measures the images and boxes before any is written, to choose the network's size."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from official_revnet.images import image_files, image_sources
from official_revnet.labels import examples
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.windows import Size

_IMAGES_OF_EACH_SPLIT = 2_000
_PIXELS_OF_A_SPECK, _MOST_OF_A_MASK_MEASURED = 8, (4096, 4096)


class ObjectSides(NamedTuple):
    """The 5th, 50th and 99th percentiles, in pixels. An object counts as the square of its area."""

    small: float
    median: float
    large: float


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the data looks like.

    Attributes:
      size: The median width and height.
      small_box, large_box: The 5th and 99th percentiles of the boxes' sides, as shares of the
        image's longer side. A box counts as the square of its area.
      objects: The boxes' sides in pixels.
      held_pixels: How many of a usual image are in memory while it is read.
    """

    training_images: int
    size: tuple[int, int]
    small_box: float
    large_box: float
    objects: ObjectSides
    held_pixels: int = 1


def measure_sizes(
    splits: Iterable[Iterable[examples.Example]], training_images: int, downsample: int
) -> Survey:
    """Measures a sample of each shuffled split, reading only the headers of images."""
    sizes, held, sides, pixels = [], [], list[float](), list[float]()
    for split in splits:
        for example in itertools.islice(split, _IMAGES_OF_EACH_SPLIT):
            if full := _size(example):
                sizes.append(size := image_sources.downsampled(full, downsample))
                held.append(_count_held_pixels(example, full))
                own = [*filter(None, (_side(box, example, full) for box in example.boxes))]
                sides += own
                pixels += (share * max(size) for share in own)
    # Data without a readable image or a box is refused later, when the reasons are known.
    width, height = map(statistics.median_low, zip(*sizes or [(1, 1)], strict=True))
    small, _, large = (max(share, 0.001) for share in rank_sides(sides or [1]))
    objects, usual = rank_sides(pixels or [width]), statistics.median_low(held or [1])
    return Survey(training_images, (width, height), small, large, objects, usual)


def rank_sides(sides: list[float]) -> ObjectSides:
    ranks = np.quantile(np.array(sides), [0.05, 0.5, 0.99], method="inverted_cdf")
    return ObjectSides(*ranks.tolist())


def measure_regions(mask: lazy_arrays.Array) -> list[float]:
    """Returns the side of the box around each connected region of a mask's classes."""
    import cv2  # Slow to import, and only masks need it.

    size, sides = lazy_arrays.size_of(mask), []
    middle = windows.around([side / 2 for side in size], _MOST_OF_A_MASK_MEASURED, size)
    labels = mask[windows.slices(middle)]
    for label in set(np.unique(labels).tolist()) - {0, examples.IGNORED_PIXEL}:
        regions = cv2.connectedComponentsWithStats((labels == label).view(np.uint8))[2][1:]
        regions = regions[regions[:, cv2.CC_STAT_AREA] > _PIXELS_OF_A_SPECK]
        sides += np.sqrt(regions[:, cv2.CC_STAT_WIDTH] * regions[:, cv2.CC_STAT_HEIGHT]).tolist()
    return sides


def _size(example: examples.Example) -> Size | None:
    if isinstance(example.image, Path):
        return example.size or image_files.upright_size(example.image)
    return example.image.shape[1], example.image.shape[0]


def _count_held_pixels(example: examples.Example, size: Size) -> int:
    header = image_files.read_header(example.file) if windows.is_large(size) else None
    return windows.MOST_PIXELS_HELD if header and header.is_in_file else math.prod(size)


def _side(box: examples.Box, example: examples.Example, size: tuple[int, int]) -> float:
    left, top, right, bottom = box.shares(size, example.in_shares)
    return math.sqrt((right - left) * size[0] * (bottom - top) * size[1]) / max(size)
