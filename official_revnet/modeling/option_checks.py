"""Checks single options of the backbone, and says which ones a problem involves."""

from collections.abc import Sequence
from typing import Any

from official_revnet.errors import InputError


class OptionError(InputError):
    """Options are wrong, or do not go together. `names` lists them, the likeliest cause first."""

    def __init__(self, message: str, *names: str) -> None:
        super().__init__(message)
        self.names = names


def check_choice(name: str, value: object, choices: Sequence[object], *causes: str) -> None:
    """Refuses a value that is not among `choices`, which the options in `causes` decide."""
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise OptionError(f"{name} is {value!r}. Choose from: {listed}.", name, *causes)


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def as_list(value: Any) -> list[Any]:
    """Returns the entries of an option that is either one value or a list."""
    return list(value) if is_list(value) else [value]


def counts_per_stage(name: str, values: Any, default: Sequence[int]) -> list[int]:
    """Returns `values`, or `default` if they are None. Refuses all but positive whole numbers."""
    values = default if values is None else values
    if not is_list(values) or not values or any(type(v) is not int or v < 1 for v in values):
        raise OptionError(
            f"{name} is {values!r}. Give a list of positive whole numbers, one per stage.", name
        )
    return list(values)
