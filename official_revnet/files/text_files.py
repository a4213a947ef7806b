"""Turns the bytes of users' files into text. Every reader of text goes through here."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from official_revnet.errors import InputError


def decode(data: bytes, errors: str = "strict") -> str:
    return _as_text(io.BufferedReader(io.BytesIO(data)), errors).read()


@contextlib.contextmanager
def opened(path: Path, errors: str = "strict", encoding: str | None = None) -> Iterator[TextIO]:
    """Opens a file as text, and names it in the error if it is none.

    It may be in UTF-8, UTF-16 or UTF-32. Any other `encoding` must be given, as it could only be
    guessed.
    """
    try:
        with path.open("rb") as file, _as_text(file, errors, encoding) as text:
            yield text
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from error


def _as_text(file: io.BufferedReader, errors: str, encoding: str | None = None) -> TextIO:
    try:
        return io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)), errors)
    except LookupError as error:
        raise UnicodeError(error) from error


def as_cell(text: str, guard: str) -> str:
    """Puts `guard` before a text that a spreadsheet would take for a formula."""
    return guard + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
