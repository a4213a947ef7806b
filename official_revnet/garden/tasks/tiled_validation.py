"""Scores a task's validation images in tiles, as `revnet evaluate` does.

The tiles go through the devices in batches, like any other examples. The labels stay on the host,
which reads the records again in the same order and merges each image as its last tile comes back.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from official.common import dataset_fn
from official.core import input_reader
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.garden.tasks import kinds, validation
from official_revnet.images import image_sources, in_graph, network_inputs
from official_revnet.labels import label_kinds, large_files, record_values
from official_revnet.labels.tiled_guess import TiledGuess
from official_revnet.tiling import grid

_READ_OUTPUTS = ("detection_", "num_detections", "logits")


class Tiles:
    """Cuts the validation images of a `task:` block into the network's inputs."""

    def __init__(self, task_config: Any) -> None:
        self._interface, self._detects = kinds.interface_of(task_config), kinds.detects(task_config)
        self._bands = max(self._interface.input_size[-1], 3)

    def read(self, params: Any, context: tf.distribute.InputContext | None) -> tf.data.Dataset:
        """Returns batches of tiles, each with its `image_info` and its image's width and height."""
        large_files.check_present(params.input_path)
        batch, interface = params.global_batch_size, self._interface
        batch = context.get_per_replica_batch_size(batch) if context else batch
        spec = tf.TensorSpec([*grid.tile_shape(interface)[::-1], self._bands], tf.uint8)

        def cut(pixels: np.ndarray, large: bytes, records: bytes) -> Iterator[tuple[Any, Any]]:
            image: image_sources.ImageSource
            if large:
                image = large_files.open_image(Path(os.fsdecode(records)).parent / large.decode())
            else:
                image = image_sources.Decoded(Image.fromarray(pixels))
            return ((np.asarray(tile), image.size) for tile in grid.cut(image, interface))

        def tiles_of(record: tf.Tensor, file: tf.Tensor) -> tf.data.Dataset:
            arguments = [self.decode(record), _name_of_large_image(record), file]
            signature = spec, tf.TensorSpec([2], tf.int32)
            return tf.data.Dataset.from_generator(cut, args=arguments, output_signature=signature)

        def prepare(tile: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            inputs, info = network_inputs.prepare(
                network_inputs.with_channels(tile, interface), interface
            )
            return tf.cast(inputs, params.dtype), {"size": size, "image_info": info}

        tiles = _records(params).flat_map(tiles_of).map(prepare)
        return tiles.batch(batch, params.drop_remainder).prefetch(params.prefetch_buffer_size or 1)

    def decode(self, record: tf.Tensor) -> tf.Tensor:
        """Returns the pixels, or none for an image that is in a file of its own."""
        return tf.cond(
            _name_of_large_image(record) == b"",
            lambda: tf.io.decode_image(
                in_graph.in_record(record), self._bands, expand_animations=False
            ),
            lambda: tf.zeros([0, 0, self._bands], tf.uint8),
        )

    def run(self, batch: Any, model: tf_keras.Model) -> dict[str, tf.Tensor]:
        """Returns what `Scores.add` needs for a batch of `read`."""
        tiles, labels = batch
        shapes = {"image_shape": labels["image_info"][:, 1]} if self._detects else {}
        outputs = model(tiles, training=False, **shapes)
        return labels | {key: x for key, x in outputs.items() if key.startswith(_READ_OUTPUTS)}


class Scores:
    """Collects one evaluation. An image counts once all of its tiles have been added."""

    def __init__(self, task_config: Any) -> None:
        self._config = task_config
        self._interface = kinds.interface_of(task_config).for_prepared_inputs()
        self._kind = label_kinds.of_model(self._interface)
        self._scorer = self._kind.scorer(self._interface, threshold=1)
        self._records = _records(task_config.validation_data).as_numpy_iterator()
        self._guess: TiledGuess | None = None
        self._images = 0

    def add(self, outputs: Mapping[str, Any]) -> None:
        """Takes what `Tiles.run` gave on each replica."""
        for tile in validation.split_by_image(outputs):
            width, height = tile["size"].tolist()
            self._guess = self._guess or TiledGuess(self._interface, (width, height))
            self._guess.add(tile)
            if not self._guess.tiles_left:
                record, file = next(self._records)
                values = large_files.open_all(
                    record_values.parse(record), Path(os.fsdecode(file)).parent
                )
                truth = self._kind.decode(values, (width, height))
                self._scorer.add(self._kind.relabel(truth, self._checked), self._guess.result())
                self._guess, self._images = None, self._images + 1

    def result(self) -> dict[str, float]:
        if not self._images:
            raise InputError(
                "No validation image was scored whole: with task.tile_size, a step is a batch of "
                "tiles. Set trainer.validation_steps to -1, and "
                "task.validation_data.drop_remainder to false."
            )
        threshold = self._scorer.fit_threshold()
        overall, by_label = self._scorer.scores()
        if threshold is not None:
            del overall["f1"]  # It was counted before the threshold was known.
            overall["threshold"] = threshold
        if self._config.get("per_category_metrics"):
            overall |= validation.by_category(by_label)
        return validation.as_logs(overall, self._config) | {"examples": self._images}

    def _checked(self, label: int) -> int:
        if (count := self._config.model.num_classes) <= label != self._interface.ignored_label:
            raise InputError(
                f"A validation record has the label {label}. Correct the label, or "
                f"task.model.num_classes, which is {count}."
            )
        return label


def _records(params: Any) -> tf.data.Dataset:
    """Returns each record with the path of its file."""
    files = tf.data.Dataset.from_tensor_slices(sorted(input_reader.match_files(params.input_path)))
    read = dataset_fn.pick_dataset_fn(params.file_type)
    return files.flat_map(lambda file: read(file).map(lambda record: (record, file)))


def _name_of_large_image(record: tf.Tensor) -> tf.Tensor:
    feature = {large_files.IMAGE: tf.io.FixedLenFeature((), tf.string, b"")}
    return tf.io.parse_single_example(record, feature)[large_files.IMAGE]
