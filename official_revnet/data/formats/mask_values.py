"""Reads masks as numbers, and counts which values a set of them holds.

A value is a pixel's grey level or palette index, or for a colour, `colour_value` of it.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from official_revnet import errors
from official_revnet.errors import InputError, UnusableError
from official_revnet.images import image_files

COLOURED = 1 << 24
_MOST_VALUES = 2**16
# Of a real region's pixels, far more lie inside it. A smoothed edge's lie on the edge.
_LEAST_SHARE_INSIDE = 0.05


@dataclasses.dataclass
class Survey:
    """The values of some masks.

    Attributes:
      pixels: How many have each value.
      inside: How many of those have the same value on all four sides.
      palette: The colours in which palette images show each index.
    """

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    inside: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    palette: dict[int, set[int]] = dataclasses.field(default_factory=dict)

    def is_thin(self, values: Iterable[int]) -> bool:
        """Says whether these values together cover only lines, and no region."""
        values = list(values)
        pixels, inside = (sum(each[v] for v in values) for each in (self.pixels, self.inside))
        return inside < _LEAST_SHARE_INSIDE * pixels


def colour_value(colour: Sequence[int]) -> int:
    red, green, blue = colour
    return COLOURED | red << 16 | green << 8 | blue


def grey_level(value: int) -> int | None:
    """Returns the level of a value that is a plain number or a grey."""
    if value < COLOURED:
        return value
    return value & 255 if value == colour_value([value & 255] * 3) else None


def name_of(value: int) -> str:
    return str(value) if value < COLOURED else f"#{value - COLOURED:06x}"


def survey(paths: Sequence[Path], by_colour: bool) -> Survey:
    """Passes over unusable masks, which are reported when their turn comes."""
    found = Survey()
    for path in paths:
        try:
            image = load(path)
        except UnusableError:
            continue
        values = read_pixel_values(image, by_colour)
        centre = values[1:-1, 1:-1]
        sides = (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:])
        inside = centre[np.logical_and.reduce([centre == side for side in sides])]
        present = _counts(values)
        found.pixels.update(present)
        found.inside.update(_counts(inside))
        if image.mode == "P" and not by_colour:
            palette = np.resize(image.getpalette() or [0], (256, 3)).tolist()
            for index in present:
                found.palette.setdefault(index, set()).add(colour_value(palette[index]))
        if len(found.pixels) > _MOST_VALUES:
            raise InputError(f"{path} has the colours of a photo, not of a mask. Check the folder.")
    return found


def load(path: Path) -> Image.Image:
    try:
        image = image_files.load(path)
    except errors.UnreadableImageError as error:
        raise UnusableError(f"its mask {path}: {error}") from error
    if image.format == "JPEG":
        raise UnusableError(f"its mask {path} is a JPEG, which blurs labels; use PNG")
    if image.mode in ("I", "F") and not np.isin(np.asarray(image), np.arange(_MOST_VALUES)).all():
        raise UnusableError(f"its mask {path} has values that are not whole numbers up to 65,535")
    return image


def read_pixel_values(image: Image.Image, by_colour: bool) -> np.ndarray:
    """Returns each pixel's value. With `by_colour`, a palette's colours count, not its indices."""
    if len(image.getbands()) == 1 and not (by_colour and image.mode == "P"):
        return np.asarray(image).astype(np.int32)
    colours = np.asarray(image.convert("RGBA")).astype(np.int32)
    colours[colours[..., 3] == 0] = 0  # What was left transparent was not painted.
    return COLOURED | colours[..., 0] << 16 | colours[..., 1] << 8 | colours[..., 2]


def _counts(values: np.ndarray) -> dict[int, int]:
    present, counts = np.unique(values, return_counts=True)
    return dict(zip(present.tolist(), counts.tolist(), strict=True))
