"""CSV files with a row for each image and its class, or for each box."""

import csv
import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, splits, table_columns
from official_revnet.data.formats.table_columns import Columns
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError

FORMAT = "CSV"
_ROWS_SAMPLED = 200
_DELIMITERS = ",;\t|"


@dataclasses.dataclass(frozen=True)
class _Table:
    """A file whose rows name images. Its data starts after `skipped` rows."""

    path: Path
    delimiter: str
    skipped: int
    columns: Columns

    def rows(self, tree: Tree) -> Iterator[tuple[str, Path | None, list[str]]]:
        """Yields each row's place, for messages, with its image and its cells."""
        columns = self.columns
        for line, row in itertools.islice(_rows(self.path, self.delimiter), self.skipped, None):
            if row != columns.header:  # Joined files repeat it.
                cells = row + [""] * (len(columns.header) - len(row))
                image = tree.locate(cells[columns.image], self.path)
                yield f"{self.path}, line {line}", image, cells


def find(tree: Tree, label_column: str | None) -> examples.Reading | None:
    files = [path for path in tree.files(".csv", ".tsv") if "submission" not in path.name.lower()]
    tables = list(filter(None, (_table(tree, path, label_column) for path in files)))
    tasks = {each.columns.task for each in tables}
    if not tables:
        return None
    return examples.Reading(
        f"labels in {annotation_files.some(tree.inside(each.path) for each in tables)}",
        [task for task in (examples.DETECTION, examples.CLASSIFICATION) if task in tasks],
        functools.partial(_read, tree, tables),
        examples.Certainty.DOUBTFUL
        if not label_column and _repeats_the_folders(tree, tables)
        else examples.Certainty.LIKELY,
    )


def _table(tree: Tree, path: Path, label_column: str | None) -> _Table | None:
    """Finds the delimiter and the header by where the names of images stand."""
    found = []
    for delimiter in _DELIMITERS:
        rows = [row for _, row in itertools.islice(_rows(path, delimiter), _ROWS_SAMPLED)]
        names_images = [
            {index for index, cell in enumerate(row) if _is_image(tree, cell)} for row in rows
        ]
        first = next((i for i, row in enumerate(rows) if names_images[i] and row[1:]), None)
        if first is not None:
            found.append((len(rows[first]), delimiter, first, rows, names_images))
    if not found:
        return None
    _, delimiter, first, rows, names_images = max(found, key=lambda each: each[0])
    above = table_columns.header_among(rows[:first], len(rows[first]))
    header, start = ([], 0) if above is None else (rows[above], above + 1)
    body = [row for row, named in zip(rows, names_images, strict=True) if named and row[1:]]
    hits = [sum(index in named for named in names_images) for index in range(len(rows[first]))]
    columns = table_columns.identify_columns(path, header, body, hits, label_column)
    return _Table(path, delimiter, start, columns) if columns else None


def _is_image(tree: Tree, cell: str) -> bool:
    name = Path(examples.clean_name(cell).replace("\\", "/"))
    return name.name in tree.images or (not name.suffix[1:].isdigit() and name.stem in tree.images)


def _rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not empty, and the number of its line."""
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline="")
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield reader.line_num, cells
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Fix or remove it.") from error


def _repeats_the_folders(tree: Tree, tables: list[_Table]) -> bool:
    """Whether the tables only say what class folders say already."""
    pairs = set()
    for table in tables:
        if table.columns.task == examples.DETECTION:
            return False
        for _, image, cells in table.rows(tree):
            if image:
                pairs.add((image.parent.name, *(cells[index] for index in table.columns.labels)))
    folders = {folder for folder, *_ in pairs}
    return len(pairs) == len(folders) > 1 and not all(map(splits.named, folders))


def _read(tree: Tree, tables: list[_Table], task: str, skip: examples.Skip) -> examples.Source:
    tables = [each for each in tables if each.columns.task == task]
    found, in_shares, notes, used = set(), set(), [], set()
    for table in tables:  # Once through first, so that labels follow the alphabet.
        largest = 0.0
        for place, image, cells in table.rows(tree):
            if image:
                used.add(image)
                found.add(table.columns.class_of(cells, place))
                largest = max([largest, *(table.columns.corners(cells, place) or ())])
        notes.append(f"In {tree.inside(table.path)}, {table.columns.describe()}.")
        if 0 < largest <= 1.5:
            in_shares.add(table.path)
            notes.append(f"The boxes in {table.path.name} are read as shares of the image.")
    tree.report_unused(used, "is in no row", skip)
    names = sorted(filter(None, found), key=lambda name: (len(name) * name.isdigit(), name))
    names = [examples.BACKGROUND] * (task == examples.DETECTION) + names
    labels = {name: label for label, name in enumerate(names)}
    every_example = (
        example
        for table in tables
        for example in _examples(tree, table, labels, table.path in in_shares, skip)
    )
    return examples.Source(FORMAT, task, names, every_example, notes=notes)


def _examples(
    tree: Tree, table: _Table, labels: dict[str, int], in_shares: bool, skip: examples.Skip
) -> Iterator[examples.Example]:
    columns = table.columns
    for place, image, cells in table.rows(tree):
        if image is None:
            skip(place, f"the image {cells[columns.image]!r} was not found")
            continue
        split = columns.split_of(cells, place) or tree.split_of(table.path)
        split = split or tree.split_of(image.parent) or "train"
        example = examples.Example(str(tree.inside(image)), split, image, origin=str(table.path))
        name, corners = columns.class_of(cells, place), columns.corners(cells, place)
        if columns.task == examples.CLASSIFICATION and name:
            yield dataclasses.replace(example, label=labels[name])
        elif columns.task == examples.CLASSIFICATION:
            skip(place, "has no class")
        elif corners and not name:
            raise InputError(f"{place} has a box but no class. Add one, or remove the row.")
        else:
            boxes = (examples.Box(labels[name], corners),) if corners else ()
            size = None if in_shares else columns.image_size(cells, place)
            yield dataclasses.replace(example, boxes=boxes, size=size, in_shares=in_shares)
