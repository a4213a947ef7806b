"""Reads and writes the small files of a model directory, which may lie in a cloud's storage.

params.yaml          the whole config, as Model Garden writes it
revnet.json          see `descriptions`
metrics.json         the last evaluation
learnt.fingerprints  those of the images that it has trained on, if they were prepared
"""

import json
import posixpath
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import yaml

from official_revnet.errors import InputError
from official_revnet.files import fingerprints, manifest, stored_json
from official_revnet.garden.fields import classifier_fields, trainer_fields
from official_revnet.garden.tasks import large_images
from official_revnet.images.size_limit import SizeLimit
from official_revnet.runs import descriptions
from official_revnet.runs.descriptions import PARAMS_FILE, Description

METRICS_FILE, LEARNT_FILE = "metrics.json", "learnt.fingerprints"


def write(
    model_dir: str,
    experiment: str,
    params: dict[str, Any],
    class_names: list[str] | None,
    mean_image: np.ndarray | None = None,
) -> None:
    """Writes the config, and the description that follows from it and from its data."""
    task = classifier_fields.without_unused(params["task"])
    params = {**params, "task": task, "trainer": trainer_fields.without_unused(params["trainer"])}
    _write(model_dir, PARAMS_FILE, yaml.safe_dump(params, default_flow_style=None))
    prepared = manifest.beside(task["train_data"]["input_path"])
    description = Description(
        experiment,
        class_names,
        None if mean_image is None else mean_image.tolist(),
        None if "://" in model_dir else str(Path(model_dir).resolve()),
        _choose_size_limit(task, prepared),
        *((prepared.checksum, prepared.pixels, prepared.held_out) if prepared else ()),
    )
    _write(model_dir, descriptions.FILE, stored_json.to_text(description))


def describe(model_dir: str) -> Description | None:
    """Returns the run's description, or None if it has none."""
    text = _read(path := posixpath.join(model_dir, descriptions.FILE))
    return None if text is None else descriptions.parse(text, path)


def read(model_dir: str) -> Description:
    """Returns the description of what must be a model directory."""
    if description := describe(model_dir):
        return description
    fix = (
        f"If Model Garden's trainer wrote it, run `revnet import {shlex.quote(model_dir)} OUT`."
        if tf.io.gfile.exists(params_path(model_dir))
        else "Give the --model_dir of a `revnet train` run."
    )
    raise InputError(f"{model_dir} is not a model directory: it has no revnet.json. {fix}")


def data_checksum(model_dir: str) -> int | None:
    return description.data_checksum if (description := describe(model_dir)) else None


def params_path(model_dir: str) -> str:
    return posixpath.join(model_dir, PARAMS_FILE)


def holding(config_file: str) -> str | None:
    """Returns the run's folder, if this file is the config that a trainer has stored there."""
    folder, name = posixpath.split(posixpath.expanduser(config_file))
    marks = (posixpath.join(folder, each) for each in (descriptions.FILE, "checkpoint"))
    return (folder or ".") if name == PARAMS_FILE and any(map(tf.io.gfile.exists, marks)) else None


def stored_params(model_dir: str) -> dict[str, Any] | None:
    """Returns `params.yaml`, whoever wrote it, with what it meant by leaving a field out."""
    if (text := _read(path := params_path(model_dir))) is None:
        return None
    try:
        params = yaml.load(text, _Loader)
        if isinstance(params, dict) and isinstance(params.get("task"), dict):
            model = params["task"].get("model") or {}
            if model.get("pad_to_input_size") and model.get("pooling", "average") == "average":
                model.setdefault("averages_padding", True)
            return params
        problem: object = "it has no task"
    except yaml.YAMLError as error:
        problem = error
    raise InputError(f"{path} is damaged ({problem}). Restore it from a copy, or remove it.")


def read_learnt(model_dir: str) -> frozenset[bytes] | None:
    """Returns the fingerprints of the images that the run has trained on, if it has kept any."""
    joined = _read(posixpath.join(model_dir, LEARNT_FILE))
    return frozenset(fingerprints.split_up(joined)) if joined else None


def write_learnt(model_dir: str, learnt: Iterable[bytes]) -> None:
    _write(model_dir, LEARNT_FILE, b"".join(sorted(learnt)))


def read_json(folder: str, name: str, fix: str = descriptions.RESTORE) -> dict[str, Any]:
    """Returns the file's fields, or none if there is no file. `fix` is for a damaged one."""
    text = _read(path := posixpath.join(folder, name))
    try:
        return {} if text is None else dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {fix}") from error


class _Loader(yaml.SafeLoader):
    """Also reads the tuples that Model Garden writes."""


_SEQUENCE = _Loader.yaml_constructors["tag:yaml.org,2002:seq"]
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _SEQUENCE)


def numbers_in(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the single numbers among an evaluation's results."""
    arrays = {name: np.asarray(each) for name, each in logs.items() if np.ndim(each) == 0}
    return {name: each.item() for name, each in arrays.items() if each.dtype.kind in "fiu"}


def write_json(model_dir: str, name: str, contents: Mapping[str, Any]) -> None:
    _write(model_dir, name, json.dumps(contents, indent=2) + "\n")


def _choose_size_limit(
    task: dict[str, Any], prepared: manifest.Manifest | None
) -> SizeLimit | None:
    if "subtract_mean_image" in task:  # These experiments take images of their input's size only.
        height, width, _ = task["model"]["input_size"]
        return SizeLimit(height, width, covers=True)
    if not prepared:
        return None
    keeps_pixels = task.get("tile_size") or large_images.keeps_size(task["model"])
    return prepared.limit or (None if keeps_pixels else prepared.serving_limit)


def _read(path: str) -> bytes | None:
    if not tf.io.gfile.exists(path):
        return None
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def _write(model_dir: str, name: str, contents: str | bytes) -> None:
    """Replaces a file at once, so that no reader sees a part of it."""
    path = posixpath.join(model_dir, name)
    with tf.io.gfile.GFile(f"{path}.tmp", "wb") as file:
        file.write(contents)
    tf.io.gfile.rename(f"{path}.tmp", path, overwrite=True)
