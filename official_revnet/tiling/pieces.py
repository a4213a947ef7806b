"""Cuts a training image into pieces, from each of which Model Garden's parsers take one crop.

A piece is a little larger than a tile, so its crops differ in place and zoom. All of them hold the
piece's middle, and the middles cover the image. So an epoch sees every pixel, and no step decodes a
whole image.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from official_revnet.images.image_sources import ImageSource
from official_revnet.shapes.windows import Window

LEAST_ZOOM, MOST_ZOOM = 0.9, 1.1
# In tiles.
SIDE = 1.125
MIDDLE = 2 / MOST_ZOOM - SIDE
# The colour that is zero once it is normalized.
_PADDING = (124, 116, 104)


def cut(image: ImageSource, tile_size: int) -> Iterator[tuple[Window, Image.Image]]:
    """Yields each piece after its place in the image, row by row, as files are laid out."""
    side = round(SIDE * tile_size)
    for top, left in itertools.product(*(_starts(x, tile_size) for x in image.size[::-1])):
        window = left, top, left + side, top + side
        yield window, image.read_padded(window, _PADDING)


def _starts(length: int, tile_size: int) -> list[int]:
    """Returns where the pieces start along one side. The outer ones reach beyond the image."""
    middle = int(MIDDLE * tile_size) - 2  # The parsers round a crop's size and place.
    margin, count = (round(SIDE * tile_size) - middle) // 2, math.ceil(length / middle)
    middles = np.linspace(0, length - middle, count) if count > 1 else [(length - middle) / 2]
    return [round(start) - margin for start in middles]
