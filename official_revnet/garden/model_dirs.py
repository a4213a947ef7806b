"""What a model directory holds besides checkpoints and summaries.

params.yaml   the whole config, as Model Garden writes it
revnet.json   the format's version, the experiment's name and the class names
metrics.json  the last evaluation
"""

import dataclasses
import json
import posixpath
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import yaml
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.garden import config_loading

FORMAT = 1
_CLASS_NAMES_FILE = "classes.txt"


@dataclasses.dataclass(frozen=True)
class Description:
    """`class_names[label]` names each label, if the training data came with names."""

    experiment: str
    config: config_definitions.ExperimentConfig
    class_names: list[str] | None = None


def write(
    model_dir: str, experiment: str, params: dict[str, Any], class_names: list[str] | None
) -> None:
    _write_text(model_dir, "params.yaml", yaml.safe_dump(params, default_flow_style=None))
    contents = {"format": FORMAT, "experiment": experiment, "class_names": class_names}
    write_json(model_dir, "revnet.json", contents)


def read(model_dir: str) -> Description:
    """The config comes back set for one CPU, whatever it was trained on."""
    path, params = (posixpath.join(model_dir, name) for name in ("revnet.json", "params.yaml"))
    if not tf.io.gfile.exists(path):
        fix = (
            f"If Model Garden's own trainer wrote it, run `revnet import {model_dir} OUT`."
            if tf.io.gfile.exists(params)
            else "Give the --model_dir of a `revnet train` run."
        )
        raise InputError(f"{model_dir} is not a model directory: it has no revnet.json. {fix}")
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            stored = json.loads(file.read())
        version, experiment, names = stored["format"], stored["experiment"], stored["class_names"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, not {FORMAT}. Upgrade official_revnet.")
    runtime = {"num_gpus": 0, "enable_xla": False, "distribution_strategy": "one_device"}
    config = config_loading.load(experiment, [params], from_flags={"runtime": runtime})
    return Description(experiment, config, names)


def stored_params(model_dir: str) -> dict[str, Any] | None:
    """`params.yaml` as it stands, whoever wrote it."""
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


def _as_list(loader: _Loader, node: Any) -> list[Any]:
    return loader.construct_sequence(node)


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _as_list)


def class_names_beside(data: config_definitions.DataConfig) -> list[str] | None:
    """The names that `revnet prepare` leaves beside its TFRecords, one label to a line."""
    if not data.input_path or not isinstance(data.input_path, str):
        return None
    path = posixpath.join(posixpath.dirname(data.input_path), _CLASS_NAMES_FILE)
    if not tf.io.gfile.exists(path):
        return None
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read().decode("utf-8-sig", errors="replace").splitlines()


def write_json(model_dir: str, name: str, contents: Mapping[str, Any]) -> None:
    _write_text(model_dir, name, json.dumps(contents, indent=2) + "\n")


def _write_text(model_dir: str, name: str, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    path = posixpath.join(model_dir, name)
    with tf.io.gfile.GFile(f"{path}.tmp", "w") as file:
        file.write(text)
    tf.io.gfile.rename(f"{path}.tmp", path, overwrite=True)
