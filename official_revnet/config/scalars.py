"""Gives typed text the type of its field, so that `"56"`, `56.0` and `56` all mean the same."""

import collections.abc
import math
import re
import types
import typing
from typing import Any

import yaml

_NULLS = ("", "~", "null", "Null", "NULL", "None")
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LIST_TYPES = (list, tuple, collections.abc.Sequence)
_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class WrongValueError(ValueError):
    """A value does not suit its key. The message completes the sentence "<key> ..."."""


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS


def takes_list(kinds: tuple[Any, ...]) -> bool:
    return any((typing.get_origin(kind) or kind) in _LIST_TYPES for kind in kinds)


def element_kinds(kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    arguments = [each for kind in kinds if takes_list((kind,)) for each in typing.get_args(kind)]
    return tuple(kind for each in arguments if each is not ... for kind in alternatives(each))


def scalar(node: yaml.Node, kinds: tuple[Any, ...]) -> Any:
    """Returns the node's value as one of `kinds`. If none of them is known, its looks decide."""
    text = node.value.strip()
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise WrongValueError(f"is {text!r}, which is not UTF-8. Save the file as UTF-8.")
    known = [kind for kind in _DESCRIPTIONS if kind in kinds]
    if not known and (takes_list(kinds) and Any not in kinds):
        raise WrongValueError(f"is {text!r}. Give a list, such as [{text}].")
    number = _number(text)
    if bool in known and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if number is not None and (int in known or not known) and number == int(number):
        return int(number) if known or text.lstrip("+-").isdigit() else number
    if number is not None and (float in known or not known):
        return float(number)
    if not known:
        return {"true": True, "false": False}.get(text.lower(), text)
    if str in known:
        return text
    raise WrongValueError(
        f"is {text!r}. Give {' or '.join(map(_DESCRIPTIONS.__getitem__, known))}."
    )


def _number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    digits = text.replace("_", "")
    number = int(digits) if digits.lstrip("+-").isdigit() and len(digits) < 20 else float(digits)
    return number if math.isfinite(number) else None
