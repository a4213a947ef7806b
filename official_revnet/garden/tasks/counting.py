"""Counts a task's training examples, to turn epochs into steps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.tasks import inputs, small_images


def training_examples(config: Any) -> int:
    """Counts the training images. Records are read for it only if they have no manifest."""
    data = config.task.train_data
    if isinstance(config.task, small_images.TaskConfig):
        if config.runtime.distribution_strategy == "multi_worker_mirrored":
            raise InputError(
                "With several workers, this data cannot be counted before they connect. Set "
                "trainer.train_steps or trainer.patience in place of --epochs or --patience."
            )
        return len(small_images.source_of(data))
    if prepared := manifest.beside(data.input_path):
        for split, count in prepared.images.items():
            if Path(data.input_path).name == manifest.records_pattern(split):
                return prepared.pieces if split == "train" and prepared.pieces else count
    if not (files := inputs.matching_files(data, "train_data")):
        raise InputError("The length of an epoch of this data is not known. Set train_steps.")
    try:
        return sum(1 for _ in read_records(data, files))
    except tf.errors.DataLossError as error:
        raise InputError(f"A file of {data.input_path} is damaged. Prepare it again.") from error


def steps_for_validation(config: Any) -> float:
    """Estimates one validation's time in training steps. It is 0 unless the data is prepared."""
    prepared = manifest.beside((config.task.get("validation_data") or {}).get("input_path"))
    inputs = prepared.validation_inputs if prepared else 0
    return batches.steps_for_validation(inputs, config.task.train_data.global_batch_size)


def read_records(data: Any, files: list[str]) -> Iterator[bytes]:
    """Yields the records of a data block's files."""
    compression = "GZIP" if data.get("file_type") == "tfrecord_compressed" else ""
    for file in files:
        # tf.data would start TensorFlow, after which several workers can no longer connect.
        yield from tf.compat.v1.io.tf_record_iterator(file, compression)
