"""Files that name the classes of numbered labels, beside YOLO's labels or beside masks."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from official_revnet.data.formats import annotation_files
from official_revnet.errors import InputError
from official_revnet.labels import examples

# The likelier come first.
_FILES = (
    r".*\.names",
    r"class_names\.txt|_darknet\.labels",
    r"(classes|labels)\.txt",
    r"(_|predefined_)?(class(es)?|labels?|names|categories)[-_]?(names|list|dict|map)?\.txt",
)
_NUMBERS = re.compile(r"\d{1,5}( *, *\d{1,5})*")


class ClassList(NamedTuple):
    """`values` gives the label of each colour, or of each single number, that the file states."""

    names: list[str]
    values: dict[tuple[int, ...], int]


def choose(files: Iterable[Path], *preferred: str) -> list[Path]:
    """Returns those of `files` that have the likeliest name for a list of classes."""
    files = list(files)
    matches = (
        [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        for pattern in (*preferred, *_FILES)
    )
    return next(filter(None, matches), [])


def read(path: Path) -> ClassList:
    """Reads a name from each line, even one that starts with `#`.

    In a CSV file or in CVAT's `labelmap.txt`, a line may also give a number or a colour, as in
    `1,road` or `road:128,64,128::`. Lines that give none there are a header or comments.
    """
    lines = annotation_files.lines(path, comments=False)
    if path.suffix.lower() != ".csv" and path.name.lower() != "labelmap.txt":
        return ClassList(list(map(examples.clean_name, lines)), {})
    names, values = list[str](), {}
    candidates = "\t;,:" if path.suffix.lower() == ".csv" else ":\t;,"
    delimiter = next((each for each in candidates if each in "".join(lines[:2])), ",")
    for line in lines:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = [*filter(None, map(str.strip, row))] or [""]
        name = next((cell for cell in cells if not _NUMBERS.fullmatch(cell)), cells[0])
        cells.remove(name)
        if numbers := [
            int(x) for cell in filter(_NUMBERS.fullmatch, cells) for x in cell.split(",")
        ]:
            values[tuple(numbers[-3:] if numbers[2:] else numbers[:1])] = len(names)
        elif path.suffix.lower() == ".csv" or (cells and line.startswith("#")):
            continue
        names.append(examples.clean_name(name))
    if len(values) not in (0, len(names)) and path.suffix.lower() == ".csv":
        raise InputError(f"{path} gives two classes one value. Give each its own.")
    return ClassList(names, values)
