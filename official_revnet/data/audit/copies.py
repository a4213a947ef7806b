"""Tells which image files are copies of one photo, by their bytes or by their names."""

import hashlib
import itertools
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import readings

_SAMPLE_BYTES = 1024
# What Roboflow and Augmentor add to a name. It marks a copy for certain.
_TOOLS_MARK = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.\w+$|^.+_original_(?=.+\.)|\.\w+_[-0-9a-f]{36}$",
    re.IGNORECASE,
)
# What file managers and augmentation scripts add. A bare `(2)` is not here, since Windows numbers
# different photos in that way when they are renamed together.
_CHANGE = (
    r"copy|aug|augmented|augmentation|[hv]?flip(ped)?|mirror(ed)?|rot|rotated?|rotation|blur(red)?"
    r"|noise|noisy|bright(ness)?"
)
_CHANGE_MARK = re.compile(
    rf"[-_ ]+({_CHANGE})[-_ ]?\(?\d*\)?$|^(copy of |(aug|augmented|flipped|rotated)[-_](?=\D))",
    re.IGNORECASE,
)
_UNMARKED, _PERHAPS_A_COPY, _A_COPY = range(3)
# The examples whose names show them to be one photo. `black_rot_1` and `black_rot_2` are not,
# unless there is a `black`.
_NAMED = (
    "examples JOIN traits ON id = examples.rowid WHERE name IN (SELECT name FROM traits "
    f"WHERE name IN (SELECT name FROM traits WHERE mark) GROUP BY name "
    f"HAVING MAX(mark) = {_A_COPY} OR MIN(mark) = {_UNMARKED})"
)


class Twins:
    """Finds the copies in a spool's table of `examples`, and fills its `content` and `photo`.

    Rows with one `content` are identical files. Rows with one `photo` must stay in one split.
    """

    def __init__(self, table: sqlite3.Connection) -> None:
        self._table = table
        table.create_function("digest", 1, _digest)
        table.execute("CREATE TABLE traits (id INTEGER PRIMARY KEY, sample, name, mark)")
        rows = table.execute("SELECT rowid, file FROM examples WHERE file NOT NULL")
        traits = ((row, _sample_checksum(file), *_original_name(file)) for row, file in rows)
        table.executemany("INSERT INTO traits VALUES (?, ?, ?, ?)", traits)
        table.execute(
            "UPDATE examples SET content = digest(file) WHERE rowid IN (SELECT id FROM traits "
            "WHERE sample IN (SELECT sample FROM traits GROUP BY sample HAVING COUNT(*) > 1))"
        )
        table.execute("CREATE INDEX by_content ON examples (content, split) WHERE content NOT NULL")

    def remove_leaks(self, skip: readings.Skip) -> Iterator[str]:
        """Takes out of training each file that is held out too, and yields warnings."""
        leaks = self._count_identical("train", "val", "test")
        if leaks and leaks == self._count("examples WHERE split = 'train'"):
            self._remove(("val", "test"), ("train",), skip)
            self._table.execute("UPDATE examples SET split = 'train'")
            yield "Every training image is identical to a held-out one, so that split is not used."
        elif leaks:
            self._remove(("train",), ("val", "test"), skip)
            yield f"Training images that are identical to held-out ones are left out: {leaks:,}."
        if shared := self._count_identical("test", "val"):
            yield f"Test images that are identical to val images flatter the score: {shared:,}."

    def find_conflicts(self) -> Iterator[str]:
        """Yields a warning if identical files have different classes."""
        query = (
            "SELECT MIN(file), MAX(file), COUNT(*) OVER () FROM examples WHERE content NOT NULL "
            "GROUP BY content HAVING MIN(label) != MAX(label) LIMIT 1"
        )
        for one, other, count in self._table.execute(query):
            yield (
                f"Some images are in several classes, as identical files ({count:,}, such as "
                f"{os.fsdecode(one)} and {os.fsdecode(other)}). Keep each in one."
            )

    def find_renamed_leaks(self) -> Iterator[str]:
        """Yields a warning if names say that a held-out image and a trained one are one photo."""
        query = (
            "SELECT MAX(CASE WHEN split != 'train' THEN file END), SUM(SUM(split != 'train')) "
            f"OVER () FROM {_NAMED} GROUP BY name, label "
            "HAVING MAX(mark) AND MAX(split = 'train') AND MAX(split != 'train') LIMIT 1"
        )
        for file, count in self._table.execute(query):
            yield (
                f"Some held-out images are named as copies of training images ({count:,}, such as "
                f"{os.fsdecode(file)}). If they are, the scores are too high: split the photos "
                "before you copy them."
            )

    def group(self) -> int:
        """Gives all copies of a photo, and all of one `grp`, one `photo`. Counts the copies."""
        leaders: dict[int, int] = {}

        def leader(row: int) -> int:
            while (above := leaders.get(row, row)) != row:
                leaders[row], row = leaders.get(above, above), above
            return row

        def join(query: str) -> None:
            for _, rows in itertools.groupby(self._table.execute(query), lambda row: row[1:]):
                first = leader(next(rows)[0])
                for row, *_ in rows:  # noqa: B031
                    if (other := leader(row)) != first:
                        leaders[other] = first

        join("SELECT rowid, content FROM examples WHERE content NOT NULL ORDER BY content")
        join(f"SELECT id, name, label FROM {_NAMED} ORDER BY name, label")
        copy_count = len(leaders)
        join("SELECT rowid, grp FROM examples WHERE grp NOT NULL ORDER BY grp")
        rows_and_leaders = [(leader(row), row) for row in leaders]
        self._table.executemany("UPDATE examples SET photo = ? WHERE rowid = ?", rows_and_leaders)
        return copy_count

    def _count(self, rows: str) -> int:
        return self._table.execute(f"SELECT COUNT(*) FROM {rows}").fetchone()[0]

    def _count_identical(self, split: str, *others: str) -> int:
        return self._count(f"({_identical((split,), others)})")

    def _remove(
        self, splits: tuple[str, ...], others: tuple[str, ...], skip: readings.Skip
    ) -> None:
        query = _identical(splits, others)
        for _, file, twin in self._table.execute(query):
            skip(Path(os.fsdecode(file)), f"is identical to {os.fsdecode(twin)}")
        self._table.execute(f"DELETE FROM examples WHERE rowid IN (SELECT id FROM ({query}))")


def _identical(splits: tuple[str, ...], others: tuple[str, ...]) -> str:
    """Returns a query for each row of `splits` that has an identical file in `others`."""
    here, there = (", ".join(map(repr, each)) for each in (splits, others))
    return (
        "SELECT rowid AS id, file, (SELECT file FROM examples WHERE content = own.content AND "
        f"split IN ({there})) AS twin FROM examples AS own "
        f"WHERE split IN ({here}) AND twin NOT NULL"
    )


def _sample_checksum(file: bytes) -> int | None:
    """Returns a number that identical files share, and few others do. None if it is unreadable."""
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            size = stream.seek(0, os.SEEK_END)
            stream.seek(size // 2)
            return size % 2**31 << 32 | zlib.crc32(stream.read(_SAMPLE_BYTES)) if size else None
    except OSError:
        return None


def _digest(file: bytes) -> bytes:
    """Returns a hash of the whole file, for the few whose samples agree."""
    with open(file, "rb") as stream:  # noqa: PTH123
        return hashlib.file_digest(stream, "sha256").digest()


def _original_name(file: bytes) -> tuple[bytes, int]:
    """Returns a file's stem without the marks of a copy, and how surely they say that it is one."""
    stem = os.fsdecode(file).rpartition(os.sep)[2].rpartition(".")[0]
    name = without_tools = _TOOLS_MARK.sub("", stem) if "." in stem else stem
    while (shorter := _CHANGE_MARK.sub("", name)) not in ("", name):
        name = shorter
    if name == stem:
        mark = _UNMARKED
    elif not name.endswith(tuple("0123456789)")):  # What is left may be the name of a class.
        name, mark = (name, _PERHAPS_A_COPY) if stem == without_tools else (without_tools, _A_COPY)
    else:
        mark = _A_COPY
    return name.encode(errors="replace"), mark
