"""Shuffles and splits examples on disk, so that memory does not grow with their number."""

import dataclasses
import hashlib
import itertools
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files
from official_revnet.errors import InputError

HELD_OUT = 0.2
_MOST_HELD_OUT = 50_000


class Spool:
    """Examples on disk, one for each image file.

    Attributes:
      notes: What has been done about splits, in sentences.
    """

    def __init__(self, every_example: Iterable[examples.Example], seed: int) -> None:
        self.notes: list[str] = []
        self._table = table = sqlite3.connect("")
        table.execute("CREATE TABLE given (file, body)")
        rows = ((_file_of(each), pickle.dumps(each)) for each in every_example)
        table.executemany("INSERT INTO given VALUES (?, ?)", rows)
        table.execute("CREATE TABLE examples (split, label, place, body)")
        given = table.execute("SELECT file, body FROM given ORDER BY file, rowid")
        shared = 0
        for _, group in itertools.groupby(given, lambda row: row[0]):
            mentions = [pickle.loads(body) for _, body in group]
            one = _merged(mentions)
            shared += one.split != "train" and any(each.split == "train" for each in mentions)
            row = (one.split, one.label, _place(one.name, seed), pickle.dumps(one))
            table.execute("INSERT INTO examples VALUES (?, ?, ?, ?)", row)
        table.execute("CREATE INDEX by_label ON examples (label, place)")
        if shared and "train" not in self.counts():
            table.execute("UPDATE examples SET split = 'train'")
            self.notes.append("Every training image is in another split too, so that is not used.")
        elif shared:
            self.notes.append(f"{shared:,} training images are held out too, so not trained on.")

    def counts(self) -> dict[str, int]:
        found = dict(self._table.execute("SELECT split, COUNT(*) FROM examples GROUP BY split"))
        return {split: found[split] for split in examples.SPLITS if split in found}

    def shuffled(self, split: str) -> Iterator[examples.Example]:
        query = "SELECT body FROM examples WHERE split = ? ORDER BY place"
        rows = self._table.execute(query, (split,))
        return (dataclasses.replace(pickle.loads(body), split=split) for (body,) in rows)

    def close(self) -> None:
        self._table.close()

    def hold_out(self) -> None:
        """If all examples are for training, moves a share of each class to `val`."""
        if list(self.counts()) != ["train"]:
            return
        share = min(HELD_OUT, _MOST_HELD_OUT / self.counts()["train"])
        sizes = self._table.execute("SELECT label, COUNT(*) FROM examples GROUP BY label")
        for label, size in sizes.fetchall():
            self._table.execute(
                "UPDATE examples SET split = 'val' WHERE rowid IN "
                "(SELECT rowid FROM examples WHERE label IS ? ORDER BY substr(place, 9) LIMIT ?)",
                (label, min(max(round(size * share), 1), size - 1)),
            )
        self.notes.append(f"There is no val or test split, so {share:.0%} is held out as val.")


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
            "label or one file for it."
        )
    boxes = tuple(next(iter(by_origin.values()), {}).values())
    annotation_files.check_object_count(len(boxes), first.image)
    split = min((each.split for each in mentions), key=("val", "test", "train").index)
    return dataclasses.replace(first, split=split, boxes=boxes)


def _place(name: str, seed: int) -> bytes:
    """Hashes an example: one half orders the shuffle, the other chooses what is held out."""
    text = f"{seed}/{examples.clean_name(name)}"
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
