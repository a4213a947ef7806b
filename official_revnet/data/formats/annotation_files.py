"""Reads the text and numbers of annotation files, within limits."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from official_revnet.data import examples
from official_revnet.errors import InputError
from official_revnet.files import image_files

MIB = 2**20
_MAX_LIST_BYTES = 64 * MIB


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"{path} has {size / MIB:,.1f} MiB, more than the limit of {limit // MIB:,} MiB for "
            "such a file. Check that it is the right file, or split it."
        )


def check_object_count(count: int, place: object) -> None:
    if count > examples.MAX_OBJECTS:
        raise InputError(
            f"{place} has more than the limit of {examples.MAX_OBJECTS:,} objects in one image. "
            "Cut the image into tiles."
        )


def decode(data: bytes, path: Path, fallback: str | None = None) -> str:
    """Turns bytes into text. If they are not Unicode, it tries the `fallback` encoding."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        try:
            return data.decode(fallback or "ascii")
        except (UnicodeError, LookupError):
            raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def lines(path: Path) -> list[str]:
    """Reads a list, without blank lines, comments or surrounding space."""
    check_size(path, _MAX_LIST_BYTES)
    stripped = (line.strip() for line in decode(path.read_bytes(), path).splitlines())
    return [line for line in stripped if line and not line.startswith("#")]


def number(value: object, what: str) -> float:
    """Reads a finite number. `what` names the file and the field, for the error."""
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):  # type: ignore[arg-type]
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} is {value!r}. Give a number, such as 12 or 12.5.")


def key(identifier: object) -> str:
    """Turns an id into text that is the same for 7, 7.0 and "7"."""
    return re.sub(r"^(\d+)\.0*$", r"\1", str(identifier).strip())


def some(names: Iterable[object]) -> str:
    """Lists the first few, for a message."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:4]) + (", ..." if texts[4:] else "")


def child(folder: Path | None, *names: str) -> Path | None:
    """The first of `names` that `folder` holds, in any case."""
    if folder is None or not folder.is_dir():
        return None
    present = {path.name.lower(): path for path in image_files.entries(folder)}
    return next((present[name.lower()] for name in names if name.lower() in present), None)
