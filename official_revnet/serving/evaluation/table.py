"""Writes each image's truth and scores as a CSV file."""

import csv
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
        self._writer, self._is_empty = csv.writer(self._file), True

    def add(self, image: str, row: Mapping[str, Any]) -> None:
        if self._is_empty:
            self._writer.writerow(["image", *row])
            self._is_empty = False
        cells = (text_files.as_cell(x, "'") if isinstance(x, str) else x for x in row.values())
        self._writer.writerow([text_files.as_cell(image, "./"), *cells])

    def save(self, path: Path) -> None:
        self._file.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(self._file, file)

    def close(self) -> None:
        self._file.close()
