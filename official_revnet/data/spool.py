"""Shuffles and splits examples on disk, so that memory does not grow with their number."""

import hashlib
import pickle
import sqlite3
from collections.abc import Iterable, Iterator

from official_revnet.data import examples

HELD_OUT = 0.2
_MOST_HELD_OUT = 50_000


class Spool:
    """Examples on disk. If all are for training, a share of each class is moved to `val`."""

    def __init__(self, every_example: Iterable[examples.Example], seed: int) -> None:
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE examples (split, label, place, body)")
        self._table.executemany(
            "INSERT INTO examples VALUES (?, ?, ?, ?)",
            ((e.split, e.label, _place(e.name, seed), pickle.dumps(e)) for e in every_example),
        )
        self._table.execute("CREATE INDEX by_label ON examples (label, place)")
        if list(self.counts()) == ["train"]:
            self._hold_out()

    def counts(self) -> dict[str, int]:
        found = dict(self._table.execute("SELECT split, COUNT(*) FROM examples GROUP BY split"))
        return {split: found[split] for split in examples.SPLITS if split in found}

    def shuffled(self, split: str) -> Iterator[examples.Example]:
        query = "SELECT body FROM examples WHERE split = ? ORDER BY place"
        return (pickle.loads(body) for (body,) in self._table.execute(query, (split,)))

    def close(self) -> None:
        self._table.close()

    def _hold_out(self) -> None:
        share = min(HELD_OUT, _MOST_HELD_OUT / self.counts()["train"])
        sizes = self._table.execute("SELECT label, COUNT(*) FROM examples GROUP BY label")
        for label, size in sizes.fetchall():
            self._table.execute(
                "UPDATE examples SET split = 'val' WHERE rowid IN "
                "(SELECT rowid FROM examples WHERE label IS ? ORDER BY substr(place, 9) LIMIT ?)",
                (label, min(max(round(size * share), 1), size - 1)),
            )


def _place(name: str, seed: int) -> bytes:
    """Hashes an example: one half orders the shuffle, the other chooses what is held out."""
    text = f"{seed}/{examples.clean_name(name)}"
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
