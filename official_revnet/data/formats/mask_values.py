"""Reads masks as numbers, and counts which values a set of them holds.

A value is a pixel's grey level or palette index, or for a colour, `colour_value` of it. In a mask
with a page for each class, it is the number of the last page that marks the pixel.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from official_revnet.errors import InputError, UnreadableImageError, UnusableError
from official_revnet.images import image_files
from official_revnet.images.rasters import Raster
from official_revnet.shapes import lazy_arrays
from official_revnet.shapes.windows import Window

COLOURED = 1 << 24
NO_DATA = -COLOURED
_MOST_VALUES, _MOST_VALUES_NOTED = 2**16, 256
# Of a real region's pixels, far more lie inside it. A smoothed edge's lie on the edge.
_LEAST_SHARE_INSIDE = 0.05


class Sense(NamedTuple):
    """How to read the masks of one data set.

    Attributes:
      by_colour: Whether a palette's colours count, and not its indices.
      has_no_data: Whether NaN, negative values and those that a tag names become `NO_DATA`.
      as_stored: Whether a file in which zero is white gives its own numbers, and not its look.
    """

    by_colour: bool = False
    has_no_data: bool = True
    as_stored: bool = False


@dataclasses.dataclass
class Survey:
    """The values of some masks.

    Attributes:
      pixels: How many have each value.
      inside: How many of those have the same value on all four sides.
      palette: The colours in which palette images show each index.
      by_mask: The values that each one has.
      has_no_data: Whether any pixel is `NO_DATA`, which is not among `pixels`.
      pages: The most that a mask has, if it has one for each class.
      is_inverted: Whether zero is white in any.
    """

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    inside: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    palette: dict[int, set[int]] = dataclasses.field(default_factory=dict)
    by_mask: dict[Path, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    has_no_data: bool = False
    pages: int = 0
    is_inverted: bool = False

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


def survey(paths: Sequence[Path], sense: Sense) -> Survey:
    """Passes over unusable masks, which are reported when their turn comes."""
    found = Survey()
    for path in paths:
        try:
            raster = open_mask(path)
            present, inside = _count_values(as_values(raster, sense, path), path)
        except UnusableError:
            continue
        found.has_no_data |= bool(present.pop(NO_DATA, 0))
        found.pixels.update(present)
        found.by_mask[path] = tuple(present)[:_MOST_VALUES_NOTED]
        found.inside.update(inside)
        found.pages = max(found.pages, raster.bands * raster.has_layers)
        found.is_inverted |= raster.is_inverted
        if raster.palette is not None and not sense.by_colour:
            for index in present:
                colour = colour_value(raster.palette[index, :3].tolist())
                found.palette.setdefault(index, set()).add(colour)
        _check_count(found.pixels, path)
    return found


def open_mask(path: Path) -> Raster:
    try:
        raster = image_files.open_raster(path, pages_are_bands=True)
    except UnreadableImageError as error:
        raise UnusableError(f"its mask {path}: {error}") from error
    if not raster.is_lossless:
        raise UnusableError(f"its mask {path} is a JPEG, which blurs labels; use PNG")
    return raster


def as_values(raster: Raster, sense: Sense, path: Path) -> lazy_arrays.LazyArray:
    """Returns each pixel's value. Reading them may raise `UnusableError`."""

    def read(window: Window) -> np.ndarray:
        try:
            return _to_values(raster.read(window), raster, sense)
        except UnreadableImageError as error:
            raise UnusableError(f"its mask {path}: {error}") from error

    return lazy_arrays.LazyArray(raster.size, read, is_striped=raster.is_striped)


def _to_values(stored: np.ndarray, raster: Raster, sense: Sense) -> np.ndarray:
    missing = np.asarray(raster.is_missing(stored).all(-1))
    if stored.dtype.kind == "f":
        stored = np.where(missing[..., None] & ~(abs(stored) < COLOURED), 0, stored)
    if raster.is_inverted and sense.as_stored:
        stored = raster.white - stored
    if raster.palette is not None and sense.by_colour:
        values = _as_colours(raster.palette[stored[..., 0]], has_alpha=True)
    elif raster.has_layers:
        values = _number_pages(stored)
    elif raster.bands > 1:
        values = _as_colours(stored, bool(raster.alpha))
    else:
        with np.errstate(invalid="ignore"):
            values = stored[..., 0].astype(np.int32)
        may_not_fit = stored.itemsize > 2 or stored.dtype.kind == "f"
        if may_not_fit and not (missing | (values == stored[..., 0]) & (values < COLOURED)).all():
            raise UnreadableImageError("has values that are not whole numbers below 16 million")
    if sense.has_no_data:
        values[missing | (values < 0)] = NO_DATA
    return values


def _as_colours(stored: np.ndarray, has_alpha: bool) -> np.ndarray:
    if stored.dtype.kind == "f":
        stored = np.where(stored % 1, stored * 255, stored).round()
    colours = stored.astype(np.int32)
    if stored.dtype != np.uint8:  # Small numbers are labels, and large ones are 16-bit colours.
        colours = np.where(colours > 255, colours >> 8, colours) & 255
    if has_alpha:
        colours[colours[..., -1] == 0] = 0  # What was left transparent was not painted.
    red, green, blue = (colours[..., x if colours.shape[2] > 2 else 0] for x in range(3))
    return COLOURED | red << 16 | green << 8 | blue


def _number_pages(stored: np.ndarray) -> np.ndarray:
    marked = stored > 0
    if (marked & (stored != stored.max((0, 1)))).any():
        raise UnreadableImageError(
            f"has {stored.shape[2]} pages or bands, with more than two values in one; give each "
            "class a page, or paint all into one"
        )
    return (marked * np.arange(1, stored.shape[2] + 1, dtype=np.int32)).max(-1)


def _count_values(
    mask: lazy_arrays.Array, path: Path
) -> tuple[collections.Counter[int], collections.Counter[int]]:
    """Returns `Survey.pixels` and `Survey.inside` for one mask."""
    present, inside = collections.Counter[int](), collections.Counter[int]()
    for _, values in lazy_arrays.parts(mask):
        centre = values[1:-1, 1:-1]
        sides = (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:])
        present.update(_counts(values.ravel()))
        inside.update(_counts(centre[np.logical_and.reduce([centre == side for side in sides])]))
        _check_count(present, path)
    return present, inside


def _check_count(pixels: collections.Counter[int], path: Path) -> None:
    if len(pixels) > _MOST_VALUES:
        raise InputError(f"{path} has the colours of a photo, not of a mask. Check the folder.")


def _counts(values: np.ndarray) -> dict[int, int]:
    """Counts by runs of one value, of which a mask has few."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])
    present, which = np.unique(values[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=len(values))).astype(int)
    return dict(zip(present.tolist(), counts.tolist(), strict=True))
