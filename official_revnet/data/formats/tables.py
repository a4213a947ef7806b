"""CSV files with a row for each image and its class, or for each box."""

import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, splits, table_columns, table_labels
from official_revnet.data.formats.table_columns import Columns
from official_revnet.data.formats.tree import TABLE_SUFFIXES, Tree
from official_revnet.data.readings import Certainty, Choices
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.labels import examples

_ROWS_SAMPLED, _LONGEST_LINE = 200, 100_000
_DELIMITERS = "\t;,|"  # If a header has several, the first of these separates its columns.
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_OF_LABELS = re.compile(r"label|annot|class|truth|train|^(val|test)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class _Table:
    """A file whose rows name images. Its data starts after the line `header_line`."""

    path: Path
    delimiter: str
    header_line: int
    columns: Columns

    def rows(self, tree: Tree) -> Iterator[tuple[str, Path | None, list[str]]]:
        """Yields each row's place, for messages, with its image and its cells."""
        header, line = self.columns.header, 1
        with text_files.opened(self.path) as text:
            reader = _reader(text, self.delimiter, strict=True)
            try:
                for row in reader:
                    # Two stray quotes close one another, and swallow the rows between them.
                    if any(_names_an_image(tree, x.partition("\n")[2]) for x in row if "\n" in x):
                        raise csv.Error("a cell holds whole rows")
                    cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
                    # Joined files repeat the header.
                    if line > self.header_line and any(cells) and cells != header:
                        image = tree.locate(cells[self.columns.image], self.path)
                        yield f"{self.path}, line {line}", image, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {line}, is not valid CSV ({error}). Close its quotes."
                ) from error


def find(tree: Tree, choices: Choices) -> readings.Reading | None:
    found = [each for each in _tables(tree, choices) if each.columns.has_labels]
    # Beside a table that plainly holds labels, another is about something else.
    usable = [each for each in found if not each.columns.problem]
    plain = [x for x in usable or found if x.columns.is_plain or _OF_LABELS.search(x.path.stem)]
    if not (tables := plain or usable or found):
        return None
    certainty = Certainty.LIKELY if plain else Certainty.POSSIBLE
    if plain and not choices.label_column and _repeats_the_folders(tree, tables):
        certainty = Certainty.DOUBTFUL
    description = f"labels in {annotation_files.some(tree.inside(each.path) for each in tables)}"
    tasks = sorted({each.columns.task for each in tables}, reverse=True)  # Boxes before classes.
    tasks += [examples.MULTILABEL_CLASSIFICATION] * (examples.CLASSIFICATION in tasks)
    read = functools.partial(_read, tree, tables, bool(choices.task))
    return readings.Reading(description, tasks, read, certainty)


def find_column(
    tree: Tree, choices: Choices, has_labels: bool, patterns: Sequence[str]
) -> readings.Column | None:
    """Reads the first kind of column that any table has. `has_labels` if the tables give those."""
    tables = _tables(tree, choices)
    for pattern in patterns:
        found = readings.Column("", {}, [])
        for table in tables:
            if (index := table.columns.find([pattern], has_labels)) is not None:
                found = found._replace(name=table.columns.header[index])
                found.files.append(table.path)
                rows = ((image, cells[index]) for _, image, cells in table.rows(tree) if image)
                found.values.update(
                    (readings.key_of(x), annotation_files.key(cell)) for x, cell in rows
                )
        if found.files:
            return found
    return None


def _tables(tree: Tree, choices: Choices) -> list[_Table]:
    files = (path for path in tree.files(*TABLE_SUFFIXES) if "submission" not in path.name.lower())
    return [*filter(None, (_table(tree, path, choices) for path in files))]


def _table(tree: Tree, path: Path, choices: Choices) -> _Table | None:
    """Finds the header by where the names of images stand. Returns None if it names none.

    A damaged file may be unrelated, so it is refused only once its rows are read.
    """
    with text_files.opened(path, errors="replace") as text:
        numbered = ((n, line[:_LONGEST_LINE]) for n, line in enumerate(text, 1) if line.strip())
        sample = [x for x in itertools.islice(numbered, _ROWS_SAMPLED) if _DELIMITER.search(x[1])]
    first = next((i for i, (_, line) in enumerate(sample) if _names_an_image(tree, line)), None)
    if first is None:
        return None
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    unquoted = re.sub("[\"']", "", sample[max(first - 1, 0)][1])
    delimiter = sniffer.sniff(unquoted, _DELIMITERS).delimiter
    rows = [[cell.strip() for cell in next(_reader([line], delimiter))] for _, line in sample]
    if not (body := [row for row in rows if row[1:] and any(_is_image(tree, x) for x in row)]):
        return None
    above = table_columns.header_among(rows[: rows.index(body[0])], len(body[0]))
    header, header_line = ([], 0) if above is None else (rows[above], sample[above][0])
    hits = [sum(_is_image(tree, row[i]) for row in body if row[i:]) for i in range(len(body[0]))]
    columns = table_columns.identify_columns(path, header, body, hits, choices)
    return _Table(path, delimiter, header_line, columns)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    unpadded = (re.sub(f'" +(?=[{delimiter}]|$)', '"', line) for line in lines)
    return csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _names_an_image(tree: Tree, line: str) -> bool:
    parts = _DELIMITER.split(line.replace('"', ""))
    return len(parts) > 1 and any(_is_image(tree, part) for part in parts + line.split('"'))


def _is_image(tree: Tree, cell: str) -> bool:
    name = Path(examples.clean_name(cell).replace("\\", "/"))
    return bool(tree.named(name.name) or (not name.suffix[1:].isdigit() and tree.named(name.stem)))


def _repeats_the_folders(tree: Tree, tables: list[_Table]) -> bool:
    """Says whether the tables only repeat what class folders say."""
    if any(table.columns.box for table in tables):
        return False
    rows = ((x.columns.labels, image, cells) for x in tables for _, image, cells in x.rows(tree))
    pairs = {(x.parent.name, *(cells[i] for i in labels)) for labels, x, cells in rows if x}
    folders = {folder for folder, *_ in pairs}
    return len(pairs) == len(folders) > 1 and not all(map(splits.named, folders))


def _read(
    tree: Tree, tables: list[_Table], is_chosen: bool, task: str, skip: readings.Skip
) -> readings.Source:
    """Unless the task `is_chosen` by the user, the rows may turn it into that of several labels."""
    detects = task == examples.DETECTION
    tables = [each for each in tables if bool(each.columns.box) == detects]
    splits_cells = task == examples.MULTILABEL_CLASSIFICATION or not (is_chosen or detects)
    found, tally, in_shares, notes = set(), table_labels.Tally(), set(), []
    for table in tables:  # Once through first, so that labels follow the alphabet.
        largest = 0.0
        for place, image, cells in table.rows(tree):
            if image:
                found.update(own := table.columns.classes_of(cells, place, splits_cells))
                largest = max([largest, *(table.columns.corners(cells, place) or ())])
                if splits_cells:
                    tally.add(image, own)
        notes.append(f"In {tree.inside(table.path)}, {table.columns.describe()}.")
        if 0 < largest <= 1.5:
            in_shares.add(table.path)
            notes.append(f"The boxes in {table.path.name} are read as shares of the image.")
    if splits_cells and (is_chosen or tally.has_several()):
        task = examples.MULTILABEL_CLASSIFICATION
        count = sum(not each for each in tally.by_image.values())
        notes.append(f"An image may have several classes. Images that have none: {count:,}.")
    elif not (is_chosen or detects) and len((columns := tables[0].columns).labels) == 1:
        table_labels.refuse_measurements(found, columns.header[columns.labels[0]], tables[0].path)
    names = sorted(found, key=lambda name: (len(name) * name.isdigit(), name))
    names = [examples.BACKGROUND] * (task == examples.DETECTION) + names
    labels = {name: label for label, name in enumerate(names)}
    several = tally.by_image if task == examples.MULTILABEL_CLASSIFICATION else None
    every_example = (
        example
        for table in tables
        for example in _examples(tree, table, labels, table.path in in_shares, several, skip)
    )
    files = [table.path for table in tables]
    return readings.Source("CSV", task, names, every_example, notes=notes, files=files)


def _examples(
    tree: Tree,
    table: _Table,
    labels: dict[str, int],
    in_shares: bool,
    several: Mapping[Path, Sequence[str]] | None,
    skip: readings.Skip,
) -> Iterator[examples.Example]:
    """If an image may have `several` classes, each of its rows gives all of them."""
    columns = table.columns
    for place, image, cells in table.rows(tree):
        if image is None:
            skip(f"{place}: {cells[columns.image]}", readings.NO_IMAGE)
            continue
        by_name = None if tree.only_file else tree.split_of(table.path)
        split = columns.split_of(cells, place) or by_name or tree.split_of(image.parent) or "train"
        example = examples.Example(str(tree.inside(image)), split, image, origin=str(table.path))
        if several is not None:
            yield dataclasses.replace(example, labels=tuple(labels[x] for x in several[image]))
            continue
        name, *more = columns.classes_of(cells, place, splits_cells=False) or [""]
        if more:
            raise InputError(
                f"{place} marks the classes {annotation_files.some([name, *more])}, where only one "
                "can be read. If one column holds the class, name it with --label_column."
            )
        corners = columns.corners(cells, place)
        if columns.task == examples.CLASSIFICATION and name:
            yield dataclasses.replace(example, label=labels[name])
        elif columns.task == examples.CLASSIFICATION:
            skip(image, f"has no class in {place}")
        elif corners and not name:
            raise InputError(f"{place} has a box but no class. Add one, or remove the row.")
        else:
            boxes = (examples.Box(labels[name], corners),) if corners else ()
            size = None if in_shares else columns.image_size(cells, place)
            yield dataclasses.replace(example, boxes=boxes, size=size, in_shares=in_shares)
