"""Moves rows of a spool's table of `examples` between the splits."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.splitting import strata
from official_revnet.data.splitting.groups import Plan
from official_revnet.errors import InputError, UsageError

# Beside a test split, val only chooses the checkpoint, so it may be smaller.
_HELD_OUT, _HELD_OUT_BESIDE_TEST = 0.2, 0.1
_MOST_HELD_OUT = 50_000
_UNIT = "COALESCE(photo, examples.rowid)"
_IF_NO_GROUPS = "If they are no groups, add --no_groups."


class Splitter:
    """Each method yields what it has done, in sentences."""

    def __init__(self, table: sqlite3.Connection, plan: Plan) -> None:
        self._table, self._plan = table, plan

    def mark_groups(self) -> Iterator[str]:
        """Fills the column `grp`."""
        if not (group_of := self._plan.group_of):
            return

        def encoded(file: bytes) -> bytes | None:
            return os.fsencode(group) if (group := group_of(os.fsdecode(file))) else None

        self._table.create_function("group_of", 1, encoded)
        self._table.execute("UPDATE examples SET grp = group_of(file) WHERE file NOT NULL")
        self._table.execute("CREATE INDEX by_group ON examples (grp, split) WHERE grp NOT NULL")
        query = "SELECT COUNT(DISTINCT grp), COUNT(grp), COUNT(*), MIN(grp) FROM examples"
        count, images, total, first = self._table.execute(query).fetchone()
        if self._plan.options.group_pattern and not count:
            raise UsageError("--group_pattern finds nothing in any image's name. Correct it.")
        if count:
            yield (
                f"{images:,} of {total:,} images are grouped by {self._plan.what}, in {count:,} "
                f"groups such as {os.fsdecode(first)}. Each group stays in one split. "
                + _IF_NO_GROUPS
            )

    def apply_given_folds(self) -> Iterator[str]:
        """With folds, a given val split joins the rest. The table's own fold then becomes val."""
        column, options = self._plan.fold_column, self._plan.options
        has_val = bool(self._count("split = 'val'"))
        if not (options.folds or (column and (options.fold is not None or not has_val))):
            return
        if has_val:
            self._table.execute("UPDATE examples SET split = 'train' WHERE split = 'val'")
            yield "The folds cover the images of both train and val."
        if column:
            values = sorted({*column.values.values()} - {""}, key=lambda x: (len(x), x))
            if (fold := options.fold or 0) >= len(values):
                raise UsageError(
                    f"The column {column.name} has {len(values)} folds. --fold counts from 0."
                )

            def is_held_out(file: bytes) -> bool:
                return column.values.get(readings.key_of(file)) == values[fold]

            self._table.create_function("is_held_out", 1, is_held_out)
            self._table.execute(
                "UPDATE examples SET split = 'val' WHERE split = 'train' AND is_held_out(file)"
            )
            yield (
                f"Fold {fold} of {len(values)} is held out as val: the rows whose {column.name} is "
                f"{values[fold]}."
            )

    def remove_leaks(self, skip: readings.Skip) -> Iterator[str]:
        """Takes out of training each image whose group is held out too, and yields warnings."""
        leaks = f"split = 'train' AND {_shares_a_group('val', 'test')}"
        if (count := self._count(leaks)) and count == self._count("split = 'train'"):
            self._table.execute("UPDATE examples SET split = 'train'")
            yield (
                "Every training image shares a group with a held-out one, so that split is not "
                f"used. {_IF_NO_GROUPS}"
            )
        elif count:
            for file, group in self._table.execute(f"SELECT file, grp FROM examples WHERE {leaks}"):
                skip(Path(os.fsdecode(file)), f"is in a held-out group, {os.fsdecode(group)}")
            self._table.execute(f"DELETE FROM examples WHERE {leaks}")
            yield (
                f"Training images that share a group with held-out ones are left out: {count:,}. "
                + _IF_NO_GROUPS
            )
        if shared := self._count(f"split = 'test' AND {_shares_a_group('val')}"):
            yield f"Test images that share a group with val images flatter the score: {shared:,}."

    def hold_out(self) -> Iterator[str]:
        """Moves a share of each class to `val`, or one fold. Rows of one `photo` move as one."""
        totals, options = self._count_classes(), self._plan.options
        if options.folds:
            dealt = [*strata.deal(self._units("MAX(size) DESC, "), options.folds)]
            if len({fold for _, fold in dealt}) < options.folds:
                raise InputError(
                    f"There are {len(dealt):,} images or groups, too few for {options.folds} "
                    "folds. Lower --folds."
                )
            self._move_to_val(unit for unit, fold in dealt if fold == (options.fold or 0))
            yield f"Fold {options.fold or 0} of {options.folds} is held out as val."
            return
        has_test = bool(self._count("split = 'test'"))
        usual = _HELD_OUT_BESIDE_TEST if has_test else _HELD_OUT
        share = min(usual, _MOST_HELD_OUT / self._count("split = 'train'"))
        chosen = [*strata.hold_out(self._units(), totals, share)] or self._smallest_spare_unit()
        self._move_to_val(chosen)
        if chosen:
            lacking, of_what = ("val", " of train") if has_test else ("val or test", "")
            yield f"There is no {lacking} split, so {share:.0%}{of_what} is held out as val."

    def _count_classes(self) -> dict[int, int]:
        """Makes the tables that `_units` reads, and returns how many images have each class."""
        self._table.executescript(
            f"CREATE TABLE units AS SELECT {_UNIT} AS unit, COUNT(*) AS size, "
            "MIN(substr(place, 9)) AS turn FROM examples WHERE split = 'train' GROUP BY unit;"
            f"CREATE TABLE shares AS SELECT {_UNIT} AS unit, class, COUNT(*) AS count FROM classes "
            "JOIN examples ON examples.rowid = id WHERE split = 'train' GROUP BY unit, class;"
            "CREATE TABLE totals AS SELECT class, SUM(count) AS total FROM shares GROUP BY class;"
        )
        self._totals = dict(self._table.execute("SELECT class, total FROM totals"))
        return self._totals

    def _units(self, then_by: str = "") -> Iterator[strata.Unit]:
        query = (
            "SELECT unit, MAX(size), group_concat(class || ' ' || count) FROM units "
            "JOIN shares USING (unit) JOIN totals USING (class) GROUP BY unit "
            f"ORDER BY MIN(total), {then_by}MIN(turn)"
        )
        for unit, size, text in self._table.execute(query):
            counts = {int(label): int(count) for label, count in map(str.split, text.split(","))}
            rarest_first = sorted(counts, key=lambda label: (self._totals[label], label))
            yield strata.Unit(unit, size, {label: counts[label] for label in rarest_first})

    def _smallest_spare_unit(self) -> list[int]:
        """Returns one that shares a class with another, for when no unit leaves enough behind."""
        query = (
            "SELECT unit FROM units WHERE unit IN (SELECT unit FROM shares "
            "JOIN totals USING (class) WHERE count < total) ORDER BY size, turn LIMIT 1"
        )
        return [unit for (unit,) in self._table.execute(query)]

    def _move_to_val(self, units: Iterable[int]) -> None:
        self._table.execute("CREATE TABLE chosen (id PRIMARY KEY)")
        self._table.executemany("INSERT INTO chosen VALUES (?)", ((each,) for each in units))
        self._table.execute(
            f"UPDATE examples SET split = 'val' WHERE split = 'train' AND {_UNIT} IN chosen"
        )

    def _count(self, condition: str) -> int:
        return self._table.execute(f"SELECT COUNT(*) FROM examples WHERE {condition}").fetchone()[0]


def _shares_a_group(*splits: str) -> str:
    listed = ", ".join(map(repr, splits))
    return f"grp IN (SELECT grp FROM examples WHERE grp NOT NULL AND split IN ({listed}))"
