"""Cuts a training image into pieces, from each of which Model Garden's parsers take one crop.

A piece is a little larger than a tile, so its crops differ in place and zoom. All of them hold the
piece's middle, and the middles cover the image. So an epoch sees every pixel, and no step decodes a
whole image.
"""

import io
import itertools
import math
import random
from collections.abc import Iterator

import numpy as np
from PIL import Image

from official_revnet.data import examples
from official_revnet.files import image_files, record_labels
from official_revnet.files.record_labels import Values

LEAST_ZOOM, MOST_ZOOM = 0.9, 1.1
# In tiles.
SIDE = 1.125
MIDDLE = 2 / MOST_ZOOM - SIDE
# The colour that is zero once it is normalized.
_PADDING = (124, 116, 104)


def cut(values: Values, tile_size: int) -> list[Values]:
    """Returns the records of an image's pieces, shuffled. `values` is the whole image's record."""
    image = image_files.open_header(io.BytesIO(values["image/encoded"][0])).convert("RGB")
    objects = record_labels.read_objects(values, image.size)
    boxes = np.reshape([each.box for each in objects], [-1, 4])
    regions = record_labels.read_regions(values)
    labels = None if regions is None else Image.fromarray(regions)
    side, (image_format,) = round(SIDE * tile_size), values["image/format"]
    pieces = []
    for corner in itertools.product(*(_starts(length, tile_size) for length in image.size)):
        piece = {
            name: values[name] for name in ("image/format", "image/filename", "image/source_id")
        }
        pixels = image_files.cut_window(image, corner, (side, side), _PADDING)
        piece["image/encoded"] = [image_files.encode(pixels, is_lossless=image_format == b"png")]
        piece["image/width"] = piece["image/height"] = [side]
        if labels:
            own = image_files.cut_window(labels, corner, (side, side), examples.IGNORED_PIXEL)
            piece[record_labels.REGIONS] = [image_files.encode(own, is_lossless=True)]
        shares = np.clip((boxes - np.tile(corner, 2)) / side, 0, 1)
        for index in np.flatnonzero((shares[:, 2:] > shares[:, :2]).all(1)):
            for name, value in _part_of(objects[index], shares[index].tolist(), corner, side):
                piece.setdefault(f"image/object/{name}", []).append(value)
        pieces.append(piece)
    random.Random(values["image/source_id"][0]).shuffle(pieces)
    return pieces


def _starts(length: int, tile_size: int) -> list[int]:
    """Returns where the pieces start along one side. The outer ones reach beyond the image."""
    middle = int(MIDDLE * tile_size) - 2  # The parsers round a crop's size and place.
    margin, count = (round(SIDE * tile_size) - middle) // 2, math.ceil(length / middle)
    middles = np.linspace(0, length - middle, count) if count > 1 else [(length - middle) / 2]
    return [round(start) - margin for start in middles]


def _part_of(
    whole: record_labels.Object, shares: list[float], corner: tuple[int, ...], side: int
) -> Iterator[tuple[str, object]]:
    """Yields an object's features in a piece. Even a sliver stays an object, not background."""
    if whole.mask:
        mask = whole.mask.moved(-corner[0], -corner[1], (side, side))
        if not mask.pixels.size:  # Only a corner of its box is here.
            return
        pixels = Image.fromarray(mask.to_whole().view(np.uint8))
        yield "mask", image_files.encode(pixels, is_lossless=True)
    yield from zip(("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax"), shares, strict=True)
    yield from {
        "class/label": whole.label,
        "is_crowd": int(whole.is_crowd),
        "area": whole.area,
    }.items()
