"""Decides which class each value in a set of masks stands for.

Labels that a file names keep their numbers, and so do Pascal VOC's. Other values become the classes
0, 1, 2, ... in rising order, each named for its value.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from official_revnet.data import examples
from official_revnet.data.examples import IGNORED_PIXEL
from official_revnet.data.formats import annotation_files, mask_values
from official_revnet.data.formats.annotation_files import some
from official_revnet.data.formats.mask_values import COLOURED, colour_value, grey_level, name_of
from official_revnet.errors import InputError

_VOC_CLASSES = 21
_MANY_EDGE_VALUES = 8


@dataclasses.dataclass(frozen=True)
class Labels:
    """The classes of a set of masks, and the label of each value in them."""

    names: list[str]
    by_value: dict[int, int]
    by_colour: bool
    notes: list[str]

    def read(self, path: Path) -> np.ndarray:
        values = mask_values.read_pixel_values(mask_values.load(path), self.by_colour)
        known = sorted(self.by_value)
        labels = np.array([self.by_value[value] for value in known], np.uint8)
        return labels[np.searchsorted(known, values)]


def learn(paths: Sequence[Path], folders: Sequence[Path], is_voc: bool) -> Labels:
    """Reads every mask, and the list of classes in the first of `folders` that has one."""
    names, colours = _listed(folders)
    survey = mask_values.survey(paths, by_colour=False)
    # A program that shrinks PNG files gives each one a palette of its own.
    if by_colour := any(len(each) > 1 for each in survey.palette.values()):
        survey = mask_values.survey(paths, by_colour=True)
    if numbers := _own_numbers(survey, names, colours, is_voc):
        ignores = IGNORED_PIXEL in numbers.values()
        return Labels(names, numbers, by_colour, ["Pixels of 255 are ignored."] * ignores)

    # Masks that are all black may have been saved as grey, and the others in colour.
    is_grey = all(grey_level(value) is not None for value in survey.pixels)
    merged = {value: _as_grey(value) if is_grey else _as_colour(value) for value in survey.pixels}
    classes, notes = sorted(set(merged.values())), []
    by_class = {}
    if IGNORED_PIXEL in classes and not _is_spread_out(classes):
        by_class[classes.pop(classes.index(IGNORED_PIXEL))] = IGNORED_PIXEL
        notes.append("Pixels of 255 are ignored.")
    thin = [c for c in classes if survey.is_thin(v for v in merged if merged[v] == c)]
    if edges := _edge_values(classes, thin, bool(by_class), paths[0] if paths else ""):
        classes, by_class = (
            [each for each in sorted({*classes, *by_class}) if each not in edges],
            {},
        )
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
    return Labels(names or shown, {v: by_class[merged[v]] for v in merged}, by_colour, notes)


def _own_numbers(
    survey: mask_values.Survey, names: list[str], colours: dict[int, int], is_voc: bool
) -> dict[int, int] | None:
    """The label of each value, if the list of classes or Pascal VOC gives them all."""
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
    in_colour = any(value >= COLOURED for value in values)
    for numbers in (by_colour, by_number) if in_colour else (by_number, by_colour):
        labels = set(numbers.values()) - {IGNORED_PIXEL}
        if labels - {0} and all(label is not None and label < count for label in labels):
            return {value: label or 0 for value, label in numbers.items()}
    return None


def _edge_values(
    classes: list[int], thin: list[int], has_white: bool, example: object
) -> list[int]:
    """The values that smoothing has left between two classes. Refuses what cannot be mended.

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
    """Whether grey levels were chosen to be seen, as 0, 128 and 255, and are no class numbers."""
    return all(level == 0 or level >= _VOC_CLASSES for level in levels)


def _as_grey(value: int) -> int:
    return grey_level(value) or 0


def _as_colour(value: int) -> int:
    return colour_value([value] * 3) if value < 256 else value


def _listed(folders: Sequence[Path]) -> tuple[list[str], dict[int, int]]:
    """Reads LabelMe's `class_names.txt`, or CVAT's `labelmap.txt` of `name:r,g,b::` lines."""
    files = ("labelmap.txt", "class_names.txt", "classes.txt")
    path = next(filter(None, (annotation_files.child(each, *files) for each in folders)), None)
    if path is None:
        return [], {}
    lines = annotation_files.lines(path)
    if path.name.lower() != "labelmap.txt":
        return list(map(examples.clean_name, lines)), {}
    rows = [line.split(":") for line in lines]
    colours = {
        colour_value([round(annotation_files.number(x, f"{path}: a colour")) for x in parts]): label
        for label, row in enumerate(rows)
        if row[1:] and len(parts := row[1].split(",")) == 3
    }
    return [examples.clean_name(row[0]) for row in rows], colours


def _voc_colour(label: int) -> int:
    """The label's bits are dealt to red, green and blue in turn, from their highest bit down."""
    return colour_value(
        [
            sum((label >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3))
            for channel in range(3)
        ]
    )
