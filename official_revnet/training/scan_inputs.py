"""Streams a scanning classifier's records as open images, each with its label."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from official.common import dataset_fn

from official_revnet.errors import InputError
from official_revnet.garden.tasks import inputs
from official_revnet.labels import label_kinds, large_files, originals, record_values
from official_revnet.scanning import reading


class Example(NamedTuple):
    """`label` is as the task's own pipeline gives it: a number, or ones among zeros."""

    image: reading.View
    label: np.ndarray


class _Record(NamedTuple):
    values: record_values.Values
    label: np.ndarray
    file: Path


class Examples:
    """The data block `key` of a `task:` block. It checks the files that the records refer to."""

    def __init__(self, task_config: Any, key: str) -> None:
        self._config, self._key, self._data = task_config, key, task_config.get(key)
        self._files = sorted(inputs.matching_files(self._data, key))
        for folder in {Path(each).parent for each in self._files}:
            originals.check_all(folder)

    def __iter__(self) -> Iterator[Example]:
        """Yields each once, in the records' order."""
        return reading.ahead(self._open, self._in_order(), threads=1)

    def labels(self) -> np.ndarray:
        """Returns every label, and so checks every record."""
        return np.array([each.label for each in self._in_order()])

    def for_training(self, worker: int = 0, workers: int = 1) -> Iterator[Example]:
        """Yields one worker's share without end: shuffled, and mirrored or turned at random."""
        data = self._data

        def share_of(start: tf.Tensor, file: tf.Tensor) -> tf.data.Dataset:
            numbered = self._read(file).enumerate(start)
            return numbered.filter(lambda n, _: n % workers == worker).map(lambda _, own: own)

        files = tf.data.Dataset.from_tensor_slices(self._files).enumerate()
        records = files.shuffle(len(self._files), data.seed).flat_map(share_of)
        stream = self._parse(records.shuffle(data.shuffle_buffer_size, data.seed).repeat())
        ways = reading.ORIENTATIONS if self._config.model.turns_images else reading.MIRRORINGS
        for image, label in reading.ahead(self._open, stream, threads=1):
            orientation = int(tf.random.uniform([], 0, ways, tf.int32)) * data.aug_rand_hflip
            yield Example(reading.View(image.image, orientation), label)

    def _in_order(self) -> Iterator[_Record]:
        return self._parse(tf.data.Dataset.from_tensor_slices(self._files).flat_map(self._read))

    def _read(self, file: tf.Tensor) -> tf.data.Dataset:
        return dataset_fn.pick_dataset_fn(self._data.file_type)(file).map(lambda x: (x, file))

    def _parse(self, records: tf.data.Dataset) -> Iterator[_Record]:
        place, is_empty = f"task.{self._key}.input_path", True
        try:
            for record, name in records.as_numpy_iterator():
                values, file, is_empty = record_values.parse(record), Path(os.fsdecode(name)), False
                yield _Record(values, self._label(values, file), file)
        except (tf.errors.DataLossError, DecodeError) as error:
            raise InputError(
                f"A file of {place}, {self._data.input_path}, is cut short or damaged. Copy or "
                "prepare it again."
            ) from error
        if is_empty:
            raise InputError(f"{place} has no image, or fewer than there are workers. Add images.")

    def _label(self, values: record_values.Values, file: Path) -> np.ndarray:
        fields, count = self._config.train_data, self._config.model.num_classes
        labels = values.get(fields.label_field_key, [])
        is_one_each = len(labels) == 1 or fields.is_multilabel
        if not (is_one_each and all(0 <= each < count for each in labels)):
            raise InputError(
                f"A record of {file} has the labels {labels}, but task.model.num_classes is "
                f"{count} and is_multilabel is {fields.is_multilabel}. Correct one of them."
            )
        if fields.is_multilabel:
            return np.isin(np.arange(count), labels).astype(np.float32)
        return np.array(labels[0], np.int32)

    def _open(self, record: _Record) -> Example:
        values = large_files.open_all(record.values, record.file.parent)
        try:
            image = label_kinds.decode_image(values, self._config.train_data.image_field_key)
        except (KeyError, tf.errors.InvalidArgumentError) as error:
            raise InputError(
                f"A record of {record.file} has no image that can be decoded. Prepare it again."
            ) from error
        return Example(reading.View(image), record.label)
