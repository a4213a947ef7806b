"""Checks and converts the arguments that the jobs share. A command's flags go through here too."""

import math
import numbers
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from official_revnet.errors import UsageError

PathLike = str | os.PathLike[str]


def to_path(argument: PathLike) -> Path:
    """Makes a path and expands `~`, which a shell leaves alone in quotes and after `=`."""
    return Path(argument).expanduser()


def to_path_or_url(argument: PathLike) -> str:
    text = os.fspath(argument)
    return text if "://" in text else str(to_path(text))


def to_numbers(argument: Any) -> list[float]:
    """Reads a number, a list of them, or text such as `1,2.5`. Anything else gives none."""
    try:
        values = [
            *map(float, argument.split(",") if isinstance(argument, str) else np.ravel(argument))
        ]
    except (TypeError, ValueError):
        return []
    return [int(x) if x.is_integer() else x for x in values] if np.isfinite(values).all() else []


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuses a value that is neither None nor one of `choices`."""
    if value is not None and value not in choices:
        raise UsageError(f"--{name} is {value!r}. Choose from: {', '.join(map(str, choices))}.")


def check_whole_number(name: str, value: Any, least: float, most: float = math.inf) -> None:
    """Refuses a value that is neither None nor a whole number from `least` to `most`."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if value is not None and not (is_whole and least <= value <= most):
        wanted = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise UsageError(f"--{name} must be {wanted}, and a whole number. It is {value!r}.")


def check_positive(name: str, value: Any) -> None:
    """Refuses a value that is neither None nor a finite number above 0."""
    if value is not None and not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise UsageError(f"--{name} must be above 0, and a finite number. It is {value!r}.")
