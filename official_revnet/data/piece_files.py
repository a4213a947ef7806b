"""Holds the pieces of one training image on disk, until all are cut and can be shuffled."""

import pickle
import random
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.labels.record_values import Values

_MOST_BYTES_HELD = 2**23


class Pieces:
    """Takes them in the order in which the image is best read, and gives them shuffled."""

    def __init__(self, pieces: Iterable[Values], seed: int, folder: Path | None) -> None:
        where = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_HELD, dir=where)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = []
        for values in pieces:
            self._starts.append(self._file.tell())
            pickle.dump(values, self._file)
        random.Random(seed).shuffle(self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Values]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)
