"""DOTA: a text file for each image, with four corners in pixels and a name on each line."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, rotated_boxes
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.labels import examples

_FILES_SAMPLED = 200
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_LINE = re.compile(r"((?:[-+\d.eE]+[\s,]+){8})([^\W\d].*?)(?:[\s,]+([012]))?")


def find(tree: Tree) -> readings.Reading | None:
    files = [path for path in tree.files(".txt") if tree.named(path.stem)]
    filled = itertools.islice((path for path in files if path.stat().st_size), _FILES_SAMPLED)
    if not (example := next(filter(looks_like_labels, filled), None)):
        return None

    def read(task: str, skip: readings.Skip) -> readings.Source:
        pairs = list(tree.pairs(files))
        found = {name for pair in pairs for name, *_ in _parse(Path(pair.origin))}
        names = [examples.BACKGROUND, *sorted(found)]
        every_example = (_labelled(pair, names) for pair in pairs)
        return readings.Source("DOTA", task, names, every_example, notes=[rotated_boxes.NOTE])

    description = f"DOTA's boxes, such as {tree.inside(example)}"
    return readings.Reading(description, [examples.DETECTION], read)


def looks_like_labels(path: Path) -> bool:
    with text_files.opened(path, errors="replace") as text:
        lines = text.read(1024).splitlines()
    return any(_HEADER.match(line) or _LINE.fullmatch(line.strip()) for line in lines)


def _labelled(pair: examples.Example, names: list[str]) -> examples.Example:
    objects = _parse(Path(pair.origin))
    boxes = (examples.Box(names.index(x, 1), at, is_difficult=hard) for x, at, hard in objects)
    return dataclasses.replace(pair, boxes=tuple(boxes))


def _parse(path: Path) -> Iterator[tuple[str, tuple[float, ...], bool]]:
    """Yields each object's class, its upright box and whether it is difficult."""
    for line in itertools.filterfalse(_HEADER.match, annotation_files.lines(path)):
        if not (parts := _LINE.fullmatch(line)):
            raise InputError(
                f"{path} has the line {line[:60]!r}. As in DOTA, give the x and y of four corners, "
                "then the class's name, and 1 if it is difficult."
            )
        place = f"{path}: a value in {line[:60]!r}"
        values = [annotation_files.number(x, place) for x in parts[1].replace(",", " ").split()]
        is_difficult = parts[3] not in (None, "0")
        yield examples.clean_name(parts[2]), rotated_boxes.around_points(values), is_difficult
