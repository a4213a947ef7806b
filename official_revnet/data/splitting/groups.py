"""Finds the images that a split must keep together, such as one patient's, and any given folds."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from official_revnet.data import readings
from official_revnet.data.formats import table_columns
from official_revnet.errors import UsageError
from official_revnet.files.manifest import SplitOptions

_CORNERS = re.compile(r"(?:^|(.*?)[-_])(\d+)[-_](\d+)[-_](\d+)[-_](\d+)$")
# As DOTA's tools name a slice, and as `x512_y0` or `row3_col7` do.
_PLACES = re.compile(
    r"(.+?)__[\d.]+__\d+___\d+$|(?:^|(.*?)[-_])(?:[xy]=?\d+[-_]?[xy]=?|row[-_]?\d+[-_]?col[-_]?)\d+$",
    re.IGNORECASE,
)
_LEAST_SIDE, _MOST_OBLONG = 16, 4
_NO_VALUE = ("", "nan", "n/a", "na", "null", "none", "unknown")

# Takes an image's path.
Finder = Callable[[str], str | None]


class Plan(NamedTuple):
    """How one source is to be split.

    Attributes:
      what: What the groups are, for messages.
      fold_column: The table's own folds, if those are used.
    """

    options: SplitOptions
    group_of: Finder | None = None
    what: str = ""
    fold_column: readings.Column | None = None


def plan(source: readings.Source, options: SplitOptions) -> Plan:
    """Adds any table that it reads to the source's files."""
    folds = source.find_column(table_columns.FOLDS)
    count = len({*folds.values.values()} - {""}) if folds else 0
    if folds and (count < 2 or options.folds not in (None, count)):
        source.notes.append(f"The column {folds.name} has {count} folds, so it is not used.")
        folds = None
    if options.fold is not None and not (options.folds or folds):
        raise UsageError("--fold needs --folds, or a table with a column named fold.")
    source.files.extend(folds.files if folds else ())
    return Plan(options, *_find_groups(source, options), folds)


def _find_groups(source: readings.Source, options: SplitOptions) -> tuple[Finder | None, str]:
    if options.no_groups:
        return None, ""
    if options.group_pattern:
        return _by_pattern(re.compile(options.group_pattern)), "--group_pattern"
    named = options.group_column
    column = source.find_column(
        [table_columns.as_pattern(named)] if named else table_columns.GROUPS
    )
    if named and not column:
        raise UsageError(
            f"No table that names the images has a column {named}, apart from their labels. Check "
            "--group_column."
        )
    if not column:
        return _scene_of, "the scene that their names say they were cut from"
    source.files.extend(column.files)

    def group_of(path: str) -> str | None:
        value = column.values.get(readings.key_of(path), "")
        return None if value.lower() in _NO_VALUE else value

    return group_of, f"the column {column.name}"


def _by_pattern(pattern: re.Pattern[str]) -> Finder:
    def group_of(path: str) -> str | None:
        match = pattern.search(os.path.basename(path))  # noqa: PTH119
        return match and match[min(pattern.groups, 1)]

    return group_of


def _scene_of(path: str) -> str | None:
    """Returns the scene, if a file is named for its place in one. That may be its folder's name."""
    folder, _, name = path.rpartition(".")[0].rpartition(os.sep)
    if match := _PLACES.match(name):
        return match[1] or match[2] or folder
    if not (match := _CORNERS.match(name)):
        return None
    numbers = match.groups()[1:]
    left, top, right, bottom = map(int, numbers)
    shorter, longer = sorted((right - left, bottom - top))
    is_date = len({*map(len, numbers)}) > 1 and any(x[0] == "0" != x for x in numbers)
    is_window = shorter >= _LEAST_SIDE and longer <= _MOST_OBLONG * shorter and not is_date
    return (match[1] or folder) if is_window else None
