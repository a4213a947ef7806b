"""Reads the small JSON files of a model directory, which may lie in a cloud's storage."""

import json
from typing import Any

import tensorflow as tf

from official_revnet.errors import InputError

RESTORE = "Restore it from a copy, or remove it and resume."


def read(path: str, fix: str = RESTORE) -> dict[str, Any]:
    """Returns the file's fields, or none if there is no file. `fix` is for a damaged one."""
    if not tf.io.gfile.exists(path):
        return {}
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            return dict(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {fix}") from error
