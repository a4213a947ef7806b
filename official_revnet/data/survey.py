"""Measures the images and boxes before any is written, to choose their size and pixel scale."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from official_revnet import errors
from official_revnet.images import image_files, listing, pixel_scale
from official_revnet.labels import examples

_IMAGES_OF_EACH_SPLIT = 2_000
_FOURTH_BANDS_SAMPLED = 200
# A few half-transparent files among photos do not decide for the whole data set.
_LEAST_SHARE_WITH_A_BAND = 0.1
_SATURATED, _MOST_STRAY_PIXELS = 2**16 - 1, 0.01
_PIXELS_OF_A_SPECK = 8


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
    """

    training_images: int
    size: tuple[int, int]
    small_box: float
    large_box: float
    objects: ObjectSides


def measure_sizes(splits: Iterable[Iterable[examples.Example]], training_images: int) -> Survey:
    """Measures a sample of each shuffled split, reading only the headers of images."""
    sizes, sides, pixels = [], list[float](), list[float]()
    for split in splits:
        for example in itertools.islice(split, _IMAGES_OF_EACH_SPLIT):
            if size := _size(example):
                sizes.append(size)
                own = [*filter(None, (_side(box, example, size) for box in example.boxes))]
                sides += own
                pixels += (share * max(size) for share in own)
    # Data without a readable image or a box is refused later, when the reasons are known.
    width, height = map(statistics.median_low, zip(*sizes or [(1, 1)], strict=True))
    small, _, large = (max(share, 0.001) for share in rank_sides(sides or [1]))
    return Survey(training_images, (width, height), small, large, rank_sides(pixels or [width]))


def rank_sides(sides: list[float]) -> ObjectSides:
    ranks = np.quantile(np.array(sides), [0.05, 0.5, 0.99], method="inverted_cdf")
    return ObjectSides(*ranks.tolist())


def measure_regions(labels: np.ndarray) -> list[float]:
    """Returns the side of the box around each connected region of a mask's classes."""
    import cv2  # Slow to import, and only masks need it.

    sides = []
    for label in set(np.unique(labels).tolist()) - {0, examples.IGNORED_PIXEL}:
        regions = cv2.connectedComponentsWithStats((labels == label).view(np.uint8))[2][1:]
        regions = regions[regions[:, cv2.CC_STAT_AREA] > _PIXELS_OF_A_SPECK]
        sides += np.sqrt(regions[:, cv2.CC_STAT_WIDTH] * regions[:, cv2.CC_STAT_HEIGHT]).tolist()
    return sides


def choose_pixels(files: Iterable[str]) -> pixel_scale.Pixels | None:
    """Returns the one scale for all these images, or None if they are ordinary 8-bit ones."""
    peak, count, with_a_band, are_transparent = None, 0, 0, list[bool]()
    for file in files:
        count += 1
        if listing.has_jpeg_suffix(file):
            continue
        is_deep, has_a_band = image_files.depth_and_bands(Path(file))
        with_a_band += has_a_band
        if is_deep or (has_a_band and len(are_transparent) < _FOURTH_BANDS_SAMPLED):
            try:
                image = image_files.load(Path(file))
            except errors.UnreadableImageError:
                continue  # It is reported when its turn comes.
            if has_a_band:
                are_transparent.append(pixel_scale.is_transparency(image.getchannel("A")))
            if (values := pixel_scale.deep_values(image)) is not None:
                peak = max(peak or 0, _brightest(values))
    is_measured = 2 * sum(are_transparent) < len(are_transparent)
    is_ignored = is_measured and with_a_band >= _LEAST_SHARE_WITH_A_BAND * count
    if peak is None and not is_ignored:
        return None
    bits = None if peak is None else max(8, 2 * math.ceil(peak.bit_length() / 2))
    return pixel_scale.Pixels(bits, pixel_scale.IGNORED if is_ignored else pixel_scale.ALPHA)


def _brightest(values: np.ndarray) -> int:
    """Returns the highest value, but for a few of 65,535: those mark dead or missing pixels."""
    ordinary = values[values < _SATURATED]
    is_stray = values.size - ordinary.size <= _MOST_STRAY_PIXELS * values.size
    return int(ordinary.max()) if is_stray else _SATURATED


def _size(example: examples.Example) -> tuple[int, int] | None:
    if isinstance(example.image, Path):
        return example.size or image_files.upright_size(example.image)
    return example.image.shape[1], example.image.shape[0]


def _side(box: examples.Box, example: examples.Example, size: tuple[int, int]) -> float:
    left, top, right, bottom = box.shares(size, example.in_shares)
    return math.sqrt((right - left) * size[0] * (bottom - top) * size[1]) / max(size)
