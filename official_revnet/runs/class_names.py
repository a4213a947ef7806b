"""Finds the names of a run's classes, and refuses data that numbers them differently."""

import posixpath

import tensorflow as tf
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.files import manifest, text_files
from official_revnet.runs import descriptions, model_dirs


def find_agreed_names(
    config: config_definitions.ExperimentConfig, model_dir: str, resumes: bool, mode: str
) -> list[str] | None:
    """Returns the names on which the trained weights and all the data that `mode` reads agree."""
    task = config.task
    sources: dict[str, list[str] | None] = {}
    if resumes or mode == "eval":  # Without a checkpoint, that scores another run's weights.
        origin = model_dir if resumes else task.init_checkpoint
        origin = origin if tf.io.gfile.isdir(origin) else posixpath.dirname(origin)
        if description := model_dirs.describe(origin):
            sources[posixpath.join(origin, descriptions.FILE)] = description.class_names
    for key, word in (("train_data", "train"), ("validation_data", "eval")):
        if word in mode:
            sources |= {path: _read(path) for path in _files_beside(task.get(key))}

    # A list may stop early: a validation set need not have the last classes.
    place, names = "", list[str]()
    for other_place, others in sources.items():
        for label, (name, other) in enumerate(zip(names, others or (), strict=False)):
            if name != other:
                raise InputError(
                    f"The classes differ: label {label} is {name!r} in {place}, but {other!r} in "
                    f"{other_place}. Prepare the data with the same classes, or train on it in a "
                    "new --model_dir. If only the spelling differs, correct one of the two files."
                )
        if others and len(others) > len(names):
            place, names = other_place, others
    return names or None


def _files_beside(data: config_definitions.DataConfig) -> list[str]:
    """Finds the lists of names that `revnet prepare` leaves beside its TFRecords."""
    groups = filter(None, tf.nest.flatten(data.as_dict()["input_path"]))
    folders = (posixpath.dirname(path.strip()) for group in groups for path in group.split(","))
    found = []
    for pattern in dict.fromkeys(
        posixpath.join(folder, manifest.CLASSES_FILE) for folder in folders
    ):
        if tf.io.gfile.exists(pattern):
            found.append(pattern)
        elif "*" in pattern:
            found += tf.io.gfile.glob(pattern)
    return found


def _read(path: str) -> list[str]:
    with tf.io.gfile.GFile(path, "rb") as file:
        return text_files.decode(file.read(), errors="replace").splitlines()
