"""Shuffles and splits examples on disk, so that memory does not grow with their number."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.audit import copies
from official_revnet.data.formats import annotation_files
from official_revnet.data.splitting import strips
from official_revnet.data.splitting.groups import Plan
from official_revnet.data.splitting.splitter import Splitter
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.labels import examples

_NO_CLASS = -1


class Spool:
    """Examples on disk, one for each image file.

    Attributes:
      notes: What has been done about splits, in sentences.
      warnings: What is wrong with them.
      held_out: How `separate` made the val split, if it did.
    """

    def __init__(
        self, every_example: Iterable[examples.Example], seed: int, is_for_tiles: bool = False
    ) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.held_out: manifest.HeldOut | None = None
        self._seed = seed
        self._table = table = sqlite3.connect("")
        table.execute("CREATE TABLE given (file, body)")
        rows = ((_file_of(each), pickle.dumps(each)) for each in every_example)
        table.executemany("INSERT INTO given VALUES (?, ?)", rows)
        table.execute("CREATE TABLE examples (split, label, place, file, content, photo, grp)")
        table.execute("CREATE TABLE classes (id, class)")
        table.execute("CREATE TABLE bodies (body)")  # Apart, by rowid, so that scans stay short.
        given = table.execute("SELECT file, body FROM given ORDER BY file, rowid")
        shared = 0
        for file, group in itertools.groupby(given, lambda row: row[0]):
            bodies = [body for _, body in group]
            mentions = [pickle.loads(body) for body in bodies]
            one = _merged(mentions)
            shared += one.split != "train" and any(each.split == "train" for each in mentions)
            if len(one.boxes) > examples.MAX_OBJECTS and not is_for_tiles:
                raise InputError(
                    f"{one.image} has more than the limit of {examples.MAX_OBJECTS:,} objects in "
                    "one image. Work in tiles, with --tile_size."
                )
            file = file if isinstance(one.image, Path) else None
            row = (one.split, one.label, _place(one.name, seed), file)
            added = table.execute("INSERT INTO examples VALUES (?, ?, ?, ?, NULL, NULL, NULL)", row)
            classes = [(added.lastrowid, each) for each in one.classes or [_NO_CLASS]]
            table.executemany("INSERT INTO classes VALUES (?, ?)", classes)
            table.execute(
                "INSERT INTO bodies VALUES (?)",
                (bodies[0] if one is mentions[0] else pickle.dumps(one),),
            )
        if shared and "train" not in self.counts():
            table.execute("UPDATE examples SET split = 'train'")
            self.notes.append("Every training image is in another split too, so that is not used.")
        elif shared:
            self.notes.append(f"{shared:,} training images are held out too, so not trained on.")

    def counts(self) -> dict[str, int]:
        found = dict(self._table.execute("SELECT split, COUNT(*) FROM examples GROUP BY split"))
        return {split: found[split] for split in examples.SPLITS if split in found}

    def shuffled(self, split: str) -> Iterator[examples.Example]:
        query = "SELECT rowid FROM examples WHERE split = ? ORDER BY place"
        for row in self._table.execute(query, (split,)):
            (body,) = self._table.execute("SELECT body FROM bodies WHERE rowid = ?", row).fetchone()
            yield dataclasses.replace(pickle.loads(body), split=split)

    def files(self) -> Iterator[str]:
        """Yields the path of each image, in shuffled order."""
        query = "SELECT file FROM examples WHERE file NOT NULL ORDER BY place"
        return (os.fsdecode(file) for (file,) in self._table.execute(query))

    def close(self) -> None:
        self._table.close()

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the given examples' names, splits and sizes in bytes, wherever they lie."""
        digest, query = hashlib.sha256(), "SELECT place, split, file FROM examples ORDER BY place"
        for place, split, file in self._table.execute(query):
            digest.update(place + split.encode())
            with contextlib.suppress(OSError):  # It is reported when its turn comes.
                digest.update(b"%d" % os.path.getsize(file or b""))  # noqa: PTH202
        return digest.hexdigest()[:16]

    def separate(self, skip: readings.Skip, plan: Plan, least_strip: int | None = None) -> None:
        """Makes sure that there is a val split, and that nothing like a held-out image is learnt.

        With `least_strip`, a lone training image may give a strip of at least that many pixels.
        """
        digest, splitter = self.digest, Splitter(self._table, plan)
        self.notes += splitter.mark_groups()
        folds = [*splitter.apply_given_folds()]
        twins = copies.Twins(self._table)
        self.warnings += twins.find_conflicts()
        self.warnings += twins.remove_leaks(skip)
        self.warnings += splitter.remove_leaks(skip)
        self.warnings += twins.find_renamed_leaks()
        self.notes += folds
        lacks_val = "train" in (counts := self.counts()) and "val" not in counts
        is_strip = lacks_val and counts["train"] == 1 and not plan.options.folds
        if is_strip and least_strip is not None:
            self._hold_out_strip(least_strip)
        elif lacks_val:
            copy_count = twins.group()
            self.notes += splitter.hold_out()
            if copy_count:
                self.notes.append(
                    "Images that are copies of others, by their bytes or their names: "
                    f"{copy_count:,}. The copies of one photo are in one split."
                )
        if lacks_val or folds:
            fields = dataclasses.fields(manifest.SplitOptions)
            options = {each.name: getattr(plan.options, each.name) for each in fields}
            is_strip = is_strip and "val" in self.counts()
            self.held_out = manifest.HeldOut(self._seed, digest, is_strip, **options)

    def _hold_out_strip(self, least_side: int) -> None:
        if not (parts := strips.split(next(self.shuffled("train")), least_side)):
            return
        train, strip = map(pickle.dumps, parts)
        (row,) = self._table.execute("SELECT rowid FROM examples WHERE split = 'train'").fetchone()
        self._table.execute("UPDATE bodies SET body = ? WHERE rowid = ?", (train, row))
        added = self._table.execute("INSERT INTO bodies VALUES (?)", (strip,)).lastrowid
        self._table.execute(
            "INSERT INTO examples (rowid, split, place) SELECT ?, 'val', place FROM examples "
            "WHERE rowid = ?",
            (added, row),
        )
        self.notes.append(
            f"There is one training image, so a strip of {strips.SHARE:.0%} of it is held out as "
            "val. Scores on another scene may well be lower."
        )


def _file_of(example: examples.Example) -> bytes:
    is_file = isinstance(example.image, Path)
    return os.fsencode(os.path.normpath(str(example.image)) if is_file else example.name)


def _merged(mentions: list[examples.Example]) -> examples.Example:
    """Joins all that is said of one image. If any mention holds it out, it is not trained on."""
    first = mentions[0]
    if len(mentions) == 1:
        return first
    by_origin: dict[str, dict[str, examples.Box]] = {}
    for each in mentions:
        for box in each.boxes:
            by_origin.setdefault(each.origin, {})[repr(box)] = box
    labels = {(each.label, each.mask) for each in mentions}
    if len(labels) > 1 or len({frozenset(boxes) for boxes in by_origin.values()}) > 1:
        origins = annotation_files.some(dict.fromkeys(each.origin for each in mentions))
        raise InputError(
            f"{first.image} is labelled more than once, and differently, in {origins}. Keep one "
            "label or one file for it, or give that one CSV or COCO file as the source. For "
            "several labels an image, add --task=multilabel_classification."
        )
    boxes = tuple(next(iter(by_origin.values()), {}).values())
    split = min((each.split for each in mentions), key=("val", "test", "train").index)
    return dataclasses.replace(first, split=split, boxes=boxes)


def _place(name: str, seed: int) -> bytes:
    """Hashes an example: one half orders the shuffle, the other chooses what is held out."""
    text = f"{seed}/{examples.clean_name(name)}"
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
