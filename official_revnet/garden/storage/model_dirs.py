"""What a model directory holds besides checkpoints and summaries.

params.yaml   the whole config, as Model Garden writes it
revnet.json   the format's version, the experiment's name, the class names, any mean image, where
              the run lay, and what the manifest of its prepared data said
metrics.json  the last evaluation
"""

import dataclasses
import json
import posixpath
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import yaml
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.config import classifier_fields, loading, trainer_fields

FORMAT = 1
_DESCRIPTION_FILE = "revnet.json"


@dataclasses.dataclass(frozen=True)
class Description:
    """What a model directory says of its run.

    Attributes:
      class_names: By label, if the training data came with names.
      mean_image: The training images' mean, if the task subtracts that.
      data_checksum, size_limit, pixels: From the training data's manifest, if it has one.
    """

    experiment: str
    config: config_definitions.ExperimentConfig
    class_names: list[str] | None = None
    mean_image: list[Any] | None = None
    data_checksum: int | None = None
    size_limit: dict[str, Any] | None = None
    pixels: dict[str, Any] | None = None


def write(
    model_dir: str,
    experiment: str,
    params: dict[str, Any],
    class_names: list[str] | None,
    mean_image: np.ndarray | None = None,
) -> None:
    params = {
        **params,
        "task": classifier_fields.without_unused(params["task"]),
        "trainer": trainer_fields.without_unused(params["trainer"]),
    }
    _write_text(model_dir, "params.yaml", yaml.safe_dump(params, default_flow_style=None))
    contents = {"format": FORMAT, "experiment": experiment, "class_names": class_names}
    if mean_image is not None:
        contents["mean_image"] = mean_image.tolist()
    if "://" not in model_dir:
        contents["trained_in"] = str(Path(model_dir).resolve())
    if prepared := manifest.beside(params["task"]["train_data"]["input_path"]):
        limit = prepared.limit and dataclasses.asdict(prepared.limit)
        contents |= {"data_checksum": prepared.checksum, "size_limit": limit}
        if prepared.pixels:
            contents["pixels"] = dataclasses.asdict(prepared.pixels)
    write_json(model_dir, _DESCRIPTION_FILE, contents)


def read(model_dir: str) -> Description:
    """Reads a run's description. Its config is set for one CPU, whatever it was trained on."""
    params = posixpath.join(model_dir, "params.yaml")
    stored = _stored_description(model_dir)
    if stored is None:
        fix = (
            f"If Model Garden's trainer wrote it, run `revnet import {shlex.quote(model_dir)} OUT`."
            if tf.io.gfile.exists(params)
            else "Give the --model_dir of a `revnet train` run."
        )
        raise InputError(f"{model_dir} is not a model directory: it has no revnet.json. {fix}")
    runtime = {"num_gpus": 0, "enable_xla": False, "distribution_strategy": "one_device"}
    config = loading.load(stored["experiment"], [params], from_flags={"runtime": runtime})
    return Description(config=config, **stored)


def description_path(model_dir: str) -> str:
    return posixpath.join(model_dir, _DESCRIPTION_FILE)


def class_names(model_dir: str) -> list[str] | None:
    return (_stored_description(model_dir) or {}).get("class_names")


def data_checksum(model_dir: str) -> int | None:
    return (_stored_description(model_dir) or {}).get("data_checksum")


def _stored_description(model_dir: str) -> dict[str, Any] | None:
    path = description_path(model_dir)
    if not tf.io.gfile.exists(path):
        return None
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            stored = json.loads(file.read())
        version = stored["format"]
        fields = {key: stored[key] for key in ("experiment", "class_names")}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Restore it from a copy, or remove it and resume."
        ) from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, not {FORMAT}. Upgrade official_revnet.")
    optional = ("mean_image", "data_checksum", "size_limit", "pixels")
    return fields | {key: stored.get(key) for key in optional}


def stored_params(model_dir: str) -> dict[str, Any] | None:
    """Returns `params.yaml` as it stands, whoever wrote it."""
    path = posixpath.join(model_dir, "params.yaml")
    if not tf.io.gfile.exists(path):
        return None
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            params = yaml.load(file.read(), _Loader)
        if isinstance(params, dict) and isinstance(params.get("task"), dict):
            return params
        problem: object = "it has no task"
    except yaml.YAMLError as error:
        problem = error
    raise InputError(f"{path} is damaged ({problem}). Restore it from a copy, or remove it.")


class _Loader(yaml.SafeLoader):
    """Also reads the tuples that Model Garden writes."""


_SEQUENCE = _Loader.yaml_constructors["tag:yaml.org,2002:seq"]
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _SEQUENCE)


def numbers_in(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the single numbers among an evaluation's results."""
    arrays = {name: np.asarray(each) for name, each in logs.items() if np.ndim(each) == 0}
    return {name: each.item() for name, each in arrays.items() if each.dtype.kind in "fiu"}


def write_json(model_dir: str, name: str, contents: Mapping[str, Any]) -> None:
    _write_text(model_dir, name, json.dumps(contents, indent=2) + "\n")


def _write_text(model_dir: str, name: str, text: str) -> None:
    """Replaces a file at once, so that no reader sees a part of it."""
    path = posixpath.join(model_dir, name)
    with tf.io.gfile.GFile(f"{path}.tmp", "w") as file:
        file.write(text)
    tf.io.gfile.rename(f"{path}.tmp", path, overwrite=True)
