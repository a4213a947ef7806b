"""Writes each image's truth and scores as a CSV file."""

import csv
import itertools
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from official_revnet.files import text_files


class Table:
    """Holds its rows in a temporary file, so that a failed evaluation leaves no half table."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115
        self._writer, self._is_empty = csv.writer(self._file, lineterminator=""), True

    def add(self, image: str, row: Mapping[str, Any]) -> None:
        """Takes a row whose texts come before its numbers."""
        if self._is_empty:
            self._writer.writerow(["image", *row])
            self._file.write("\r\n")
            self._is_empty = False
        cells = tuple(row.values())
        texts = [*itertools.takewhile(lambda cell: isinstance(cell, str), cells)]
        self._writer.writerow(
            [text_files.as_cell(image, "./"), *(text_files.as_cell(x, "'") for x in texts)]
        )
        # In one call, and with fewer digits, the numbers take a third of the time.
        numbers = cells[len(texts) :]
        self._file.write(",%.12g" * len(numbers) % numbers + "\r\n")

    def save(self, path: Path) -> None:
        self._file.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(self._file, file)

    def close(self) -> None:
        self._file.close()
