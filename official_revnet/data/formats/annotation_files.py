"""Reads the text and numbers of annotation files, within limits."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from official_revnet.errors import InputError
from official_revnet.files import text_files

MIB = 2**20
_MAX_LIST_BYTES = 64 * MIB


def check_size(path: Path, limit: int) -> None:
    if (count := path.stat().st_size) > limit:
        raise InputError(
            f"{path} has {count / MIB:,.1f} MiB, more than the limit of {limit // MIB:,} MiB for "
            "such a file. Check that it is the right file, or split it."
        )


def read_text(path: Path, limit: int = _MAX_LIST_BYTES) -> str:
    check_size(path, limit)
    with text_files.opened(path) as text:
        return text.read()


def lines(path: Path, comments: bool = True) -> list[str]:
    """Reads a list, without blank lines or surrounding space. `#` may start a comment's line."""
    stripped = (line.strip() for line in read_text(path).splitlines())
    return [line for line in stripped if line and not (comments and line.startswith("#"))]


def number(value: object, what: str) -> float:
    """Reads a finite number. `what` names the file and the field, for the error."""
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):  # type: ignore[arg-type]
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} is {value!r}. Give a number, such as 12 or 12.5.")


def size(width: object, height: object, place: str) -> tuple[int, int] | None:
    """Reads an image's stated size. Returns None if a side is missing or 0."""
    sides = [round(number(side or 0, f"{place}: the image's size")) for side in (width, height)]
    return (sides[0], sides[1]) if all(sides) else None


def key(identifier: object) -> str:
    """Turns an id into text that is the same for 7, 7.0 and "7"."""
    return re.sub(r"^(\d+)\.0*$", r"\1", str(identifier).strip())


def some(names: Iterable[object]) -> str:
    """Lists the first few, for a message."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:4]) + (", ..." if texts[4:] else "")
