"""Decides which class each value in a set of masks stands for.

Labels that a file names keep their numbers, and so do Pascal VOC's. Other values become the classes
0, 1, 2, ... in rising order, each named for its value.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from official_revnet.data.formats import class_lists, mask_values
from official_revnet.data.formats.annotation_files import some
from official_revnet.data.formats.mask_values import (
    COLOURED,
    NO_DATA,
    Sense,
    colour_value,
    grey_level,
    name_of,
)
from official_revnet.errors import InputError
from official_revnet.labels.examples import BACKGROUND, IGNORED_PIXEL
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.lazy_arrays import Array

_VOC_CLASSES = 21
_MANY_EDGE_VALUES = 8


class Learnt(NamedTuple):
    """How a set of masks is read.

    Attributes:
      read: Reads a mask as labels.
      notes: What was assumed.
      labels: Those that each mask holds.
    """

    names: list[str]
    read: Callable[[Path], Array]
    notes: list[str]
    labels: dict[Path, tuple[int, ...]]


def learn(paths: Sequence[Path], is_voc: bool, class_list: Path | None = None) -> Learnt:
    names, stated = class_lists.read(class_list) if class_list else ([], {})
    colours = {colour_value((value * 3)[:3]): label for value, label in stated.items()}
    sense, survey, notes = _find_sense(paths, colours)
    if survey.pages and len(names) == survey.pages and 0 not in survey.pixels:
        numbers: dict[int, int] | None = {page: page - 1 for page in survey.pixels}
    else:
        names = [BACKGROUND, *names] if survey.pages and len(names) == survey.pages else names
        numbers = _own_numbers(survey, names, colours, is_voc)
    if numbers:
        notes += ["Pixels of 255 are ignored."] * (IGNORED_PIXEL in numbers.values())
    else:
        names, numbers, own = _number_in_order(survey, names, paths[0] if paths else "")
        notes += own
    read = functools.partial(_read, {**numbers, NO_DATA: IGNORED_PIXEL}, sense)
    held = ((path, {numbers[x] for x in values}) for path, values in survey.by_mask.items())
    return Learnt(names, read, notes, {path: tuple(x - {IGNORED_PIXEL}) for path, x in held})


def _find_sense(
    paths: Sequence[Path], colours: dict[int, int]
) -> tuple[Sense, mask_values.Survey, list[str]]:
    """Returns how to read these masks, what they then hold, and what was assumed."""
    survey, notes = mask_values.survey(paths, sense := Sense()), []
    shades = survey.palette.values()
    # A program that shrinks PNG files gives each one a palette of its own. A list's colours also
    # count for more than the palette's order.
    is_listed = bool(shades) and all(each <= {*colours} for each in shades)
    chosen = Sense(
        by_colour=is_listed or any(len(each) > 1 for each in shades),
        # GDAL's tools often name the background as no data.
        has_no_data=not survey.has_no_data or len(survey.pixels) > 1,
        as_stored=survey.is_inverted and min(survey.pixels, default=0) > IGNORED_PIXEL // 2,
    )
    if chosen != sense:
        survey = mask_values.survey(paths, chosen)
    if survey.has_no_data:
        notes.append("Pixels that are negative or NaN, or are tagged as no data, are ignored.")
    elif not chosen.has_no_data:
        notes.append("The masks have one value besides that for no data, so both are classes.")
    if survey.pages:
        notes.append(
            f"The masks have {survey.pages} pages or bands. Each is read as a class, whose value "
            "is its number from 1. Where several mark a pixel, the last counts."
        )
    return chosen, survey, notes


def _number_in_order(
    survey: mask_values.Survey, names: list[str], example: object
) -> tuple[list[str], dict[int, int], list[str]]:
    """Returns the classes' names, the label of each value, and what was assumed."""
    # Masks that are all black may have been saved as grey, and the others in colour.
    is_grey = all(grey_level(value) is not None for value in survey.pixels)
    merged = {value: _as_grey(value) if is_grey else _as_colour(value) for value in survey.pixels}
    classes, notes, by_class = sorted(set(merged.values())), [], {}
    if IGNORED_PIXEL in classes and not _is_spread_out(classes):
        by_class[classes.pop(classes.index(IGNORED_PIXEL))] = IGNORED_PIXEL
        notes.append("Pixels of 255 are ignored.")
    thin = [c for c in classes if survey.is_thin(v for v in merged if merged[v] == c)]
    if edges := _edge_values(classes, thin, bool(by_class), example):
        classes = [each for each in sorted({*classes, *by_class}) if each not in edges]
        by_class = {each: int(2 * each > sum(classes)) for each in edges}
        notes = [f"{len(edges)} values of smoothed edges were given to the nearer class."]
    by_class |= {value: label for label, value in enumerate(classes)}
    shown = [name_of(value) for value in classes]
    if len(classes) > IGNORED_PIXEL:
        raise InputError(f"The masks have {len(classes)} values. At most 255 classes can be read.")
    if names and not (is_grey and len(names) == len(classes) and _is_spread_out(classes)):
        raise InputError(
            f"The masks have the values {', '.join(shown[:30])}, but only {len(names)} classes are "
            "named. List every class, starting with the background, or give each its colour in "
            "labelmap.txt, in lines such as road:128,64,128::"
        )
    if classes != list(range(len(classes))):
        notes.append(f"The mask values {some(shown)} are the classes {some(range(len(shown)))}.")
    numbers = {value: by_class[merged[value]] for value in merged}
    return names or shown, numbers, notes


def _read(labels: dict[int, int], sense: Sense, path: Path) -> Array:
    raster, known = mask_values.open_mask(path), sorted(labels)
    values = mask_values.as_values(raster, sense, path)
    table = np.array([labels[value] for value in known], np.uint8)

    def read(window: windows.Window) -> np.ndarray:
        return table[np.searchsorted(known, values.read_once(window)).clip(max=len(known) - 1)]

    return lazy_arrays.held_if_small(lazy_arrays.LazyArray(raster.size, read, 1, raster.is_striped))


def _own_numbers(
    survey: mask_values.Survey, names: list[str], colours: dict[int, int], is_voc: bool
) -> dict[int, int] | None:
    """Returns the label of each value, if the list of classes or Pascal VOC gives them all."""
    values = list(survey.pixels)
    standard = {_voc_colour(label): label for label in range(256)}
    is_grey = all(grey_level(value) is not None for value in values)
    border = {_voc_colour(IGNORED_PIXEL): IGNORED_PIXEL}
    colours = colours and {**border, **colours}
    by_number = {
        v: v if v < COLOURED else _as_grey(v) if is_grey else (colours or standard).get(v)
        for v in values
    }
    by_colour = {v: colours.get(_as_colour(v)) for v in values}
    has_voc_colours = not is_grey or (
        bool(survey.palette) and all(c == {_voc_colour(i)} for i, c in survey.palette.items())
    )
    count = len(names) or (IGNORED_PIXEL if is_voc and has_voc_colours else _VOC_CLASSES)
    if not (names or is_voc or has_voc_colours):
        return None
    lists_greys = all(grey_level(each) is not None for each in colours.keys() - border.keys())
    in_colour = lists_greys or any(value >= COLOURED for value in values)
    for numbers in (by_colour, by_number) if in_colour else (by_number, by_colour):
        labels = set(numbers.values()) - {IGNORED_PIXEL}
        if labels - {0} and all(label is not None and 0 <= label < count for label in labels):
            return {value: label or 0 for value, label in numbers.items()}
    return None


def _edge_values(
    classes: list[int], thin: list[int], has_white: bool, example: object
) -> list[int]:
    """Returns the values that smoothing left between two classes. Refuses what cannot be mended.

    `has_white` says that there are pixels of 255 too, which are not among `classes`.
    """
    solid = [value for value in classes if value not in thin]
    has_gaps = classes[-1] - classes[0] >= len(classes) if classes else False
    are_many = len(thin) >= max(_MANY_EDGE_VALUES, 2 * len(solid))
    if len(thin) < 2 or not (are_many or (has_gaps and classes[-1] < COLOURED)):
        return []
    if are_many and classes[-1] < COLOURED and len(solid) + has_white == 2:
        return thin
    raise InputError(
        f"The masks, such as {example}, have {len(thin)} values that cover only thin lines, as "
        f"smoothed edges do: {some(map(name_of, thin))}. Save them without smoothing, and resize "
        "them only by nearest neighbour. If these are classes, give each its colour in "
        "labelmap.txt, in lines such as lane:85,85,85::"
    )


def _is_spread_out(levels: list[int]) -> bool:
    """Says whether grey levels were chosen to be seen, as 0, 128 and 255 are."""
    return all(level == 0 or level >= _VOC_CLASSES for level in levels)


def _as_grey(value: int) -> int:
    return grey_level(value) or 0


def _as_colour(value: int) -> int:
    return colour_value([value] * 3) if 0 <= value < 256 else value


def _voc_colour(label: int) -> int:
    """Deals the label's bits to red, green and blue in turn, from their highest bit down."""
    bits = [[(label >> (3 * i + band) & 1) << (7 - i) for i in range(3)] for band in range(3)]
    return colour_value([*map(sum, bits)])
