"""Counts a task's training examples, to turn epochs into steps."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from official.common import dataset_fn

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.tasks import inputs, small_images

_RECORDS_AT_ONCE = 64


def training_examples(task_config: Any) -> int:
    """Data that has a manifest, or comes as small images, is not read for this."""
    data = task_config.train_data
    if isinstance(task_config, small_images.TaskConfig):
        return len(small_images.source_of(data))
    if prepared := manifest.beside(data.input_path):
        for split, count in prepared.images.items():
            if Path(data.input_path).name == manifest.records_pattern(split):
                return count
    if not (files := inputs.matching_files(data, "train_data")):
        raise InputError("The length of an epoch of this data is not known. Set train_steps.")
    read = dataset_fn.pick_dataset_fn(data.get("file_type", "tfrecord"))
    try:
        return sum(len(each) for each in read(files).batch(_RECORDS_AT_ONCE))
    except tf.errors.DataLossError as error:
        raise InputError(f"A file of {data.input_path} is damaged. Prepare it again.") from error
