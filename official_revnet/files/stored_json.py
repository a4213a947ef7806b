"""Writes a dataclass as JSON with the version of its format, and reads it back."""

import dataclasses
import json
import typing
from typing import Any, TypeVar

from official_revnet.errors import InputError

FORMAT = 1
Record = TypeVar("Record")


def to_text(record: Any) -> str:
    return json.dumps({"format": FORMAT, **dataclasses.asdict(record)}, indent=2) + "\n"


def parse(kind: type[Record], text: bytes, place: object, fix: str) -> Record:
    """Returns the record. Fields that the text lacks get their defaults. `fix` is for damage."""
    try:
        fields = json.loads(text)
        if (version := fields.pop("format")) == FORMAT:
            for name, annotation in typing.get_type_hints(kind).items():
                for inner in typing.get_args(annotation):
                    if dataclasses.is_dataclass(inner) and fields.get(name):
                        fields[name] = typing.cast(type, inner)(**fields[name])
            return kind(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place} is damaged ({error!r}). {fix}") from error
    raise InputError(f"{place} has format {version}, not {FORMAT}. Upgrade official_revnet.")
