"""Scores a task's validation images in tiles, as `revnet evaluate` does.

The tiles go through the devices in batches, like any other examples. The labels stay on the host,
which reads the records again in the same order and merges each image as its last tile comes back.
"""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from official.common import dataset_fn
from official.core import input_reader
from official.vision.ops import preprocess_ops

from official_revnet.errors import InputError
from official_revnet.files import record_labels
from official_revnet.garden.scoring import coco_scores, detections, pixel_scores, validation
from official_revnet.garden.tasks import kinds
from official_revnet.garden.tiling import boxes, class_maps, grid

_READ_OUTPUTS = ("detection_", "num_detections", "logits")


class Tiles:
    """Cuts the validation images of a `task:` block into the network's inputs."""

    def __init__(self, task_config: Any) -> None:
        kind = kinds.find(task_config)
        assert kind
        facts = kind.serving(task_config)
        self.detects = kind.output == kinds.DETECTOR
        *self.input_size, self._channels = facts.get("input_size", task_config.model.input_size)
        self.shape = grid.tile_shape(task_config.tile_size, self.input_size)
        self._mean = facts.get("mean", preprocess_ops.MEAN_RGB)
        self._stddev = facts.get("stddev", preprocess_ops.STDDEV_RGB)

    def read(self, params: Any, context: tf.distribute.InputContext | None) -> tf.data.Dataset:
        """Returns batches of tiles, each with its image's width and height."""
        batch = params.global_batch_size
        batch = context.get_per_replica_batch_size(batch) if context else batch
        tiles = _records(params).flat_map(lambda record: self._cut(self.decode(record)))
        tiles = tiles.map(lambda tile, size: (tf.cast(tile, params.dtype), {"size": size}))
        return tiles.batch(batch, params.drop_remainder).prefetch(params.prefetch_buffer_size or 1)

    def decode(self, record: tf.Tensor) -> tf.Tensor:
        feature = {"image/encoded": tf.io.FixedLenFeature((), tf.string)}
        encoded = tf.io.parse_single_example(record, feature)["image/encoded"]
        return tf.io.decode_image(encoded, self._channels, expand_animations=False)

    def run(self, batch: Any, model: tf_keras.Model) -> dict[str, tf.Tensor]:
        """Returns what `Scores.add` needs for a batch of `read`."""
        tiles, labels = batch
        shapes = tf.tile(tf.constant([self.input_size], tf.float32), [tf.shape(tiles)[0], 1])
        outputs = model(tiles, training=False, **{"image_shape": shapes} if self.detects else {})
        return labels | {key: x for key, x in outputs.items() if key.startswith(_READ_OUTPUTS)}

    def _cut(self, image: tf.Tensor) -> tf.data.Dataset:
        size, (width, height) = tf.shape(image)[1::-1], self.shape

        def find_windows(size: np.ndarray) -> np.ndarray:
            return np.array(grid.Grid(tuple(size), self.shape).windows, np.int32)

        def cut(window: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pixels = image[window[1] : window[3], window[0] : window[2]]
            # The padding is the 8-bit colour that `revnet predict` pads with.
            fill = np.round(self._mean).astype(np.float32)
            tile = tf.image.pad_to_bounding_box(
                tf.cast(pixels, "float32") - fill, 0, 0, height, width
            )
            tile = tf.image.resize((tile + fill - self._mean) / self._stddev, self.input_size)
            return tf.ensure_shape(tile, [*self.input_size, self._channels]), size

        windows = tf.numpy_function(find_windows, [size], tf.int32, stateful=False)
        return tf.data.Dataset.from_tensor_slices(tf.ensure_shape(windows, [None, 4])).map(cut)


class Scores:
    """Collects one evaluation. An image counts once all of its tiles have been added."""

    def __init__(self, task_config: Any) -> None:
        self._tiles = Tiles(task_config)
        self._records = _records(task_config.validation_data).as_numpy_iterator()
        self._scorer = (_ObjectScorer if self._tiles.detects else _RegionScorer)(task_config)
        self._tiles_left = self._images = 0

    def add(self, outputs: Mapping[str, Any]) -> None:
        """Takes what `Tiles.run` gave on each replica."""
        for tile in validation.split_by_image(outputs):
            if not self._tiles_left:
                tiles = grid.Grid(tuple(tile["size"].tolist()), self._tiles.shape)
                self._scorer.start(tiles)
                self._tiles_left = len(tiles.windows)
            self._scorer.add(tile)
            self._tiles_left -= 1
            if not self._tiles_left:
                self._scorer.finish(record_labels.parse(next(self._records)))
                self._images += 1

    def result(self) -> dict[str, float]:
        if not self._images:
            raise InputError(
                "No validation image was scored whole: with task.tile_size, a step is a batch of "
                "tiles. Set trainer.validation_steps to -1, and "
                "task.validation_data.drop_remainder to false."
            )
        return {**self._scorer.result(), "examples": self._images}


class _ObjectScorer:
    def __init__(self, config: Any) -> None:
        self._config, limit = config, coco_scores.chosen_limit(config)
        self._evaluator = validation.Evaluator(None, config.per_category_metrics, limit)

    def start(self, tiles: grid.Grid) -> None:
        self._grid, self._by_tile = tiles, list[detections.Detections]()

    def add(self, outputs: dict[str, np.ndarray]) -> None:
        size, tile = self._config.model.input_size[:2], self._grid.tile[::-1]
        info = np.array([tile, size, np.divide(size, tile), [0, 0]])
        self._by_tile.append(detections.read({**outputs, "image_info": info}, self._grid.tile))

    def finish(self, values: record_labels.Values) -> None:
        objects = record_labels.read_objects(values, self._grid.size)
        _check_labels([each.label for each in objects], self._config)
        area_scale = values.get("image/area_scale", [1.0])[0]
        merged = boxes.merge(self._grid, self._by_tile)
        self._evaluator.scores.add_labelled(objects, merged, area_scale)

    def result(self) -> dict[str, float]:
        return self._evaluator.result()


class _RegionScorer:
    def __init__(self, config: Any) -> None:
        self._config, self._classes = config, config.model.num_classes
        self._counts = collections.Counter[tuple[int, int]]()

    def start(self, tiles: grid.Grid) -> None:
        self._map = class_maps.ClassMap(tiles, self._classes)

    def add(self, outputs: dict[str, np.ndarray]) -> None:
        self._map.add(outputs["logits"])

    def finish(self, values: record_labels.Values) -> None:
        true, ignored = record_labels.read_regions(values), self._config.losses.ignore_label
        if true is None or true.shape != self._map.labels.shape:
            raise InputError("A validation record has no mask of its image's size. Write it again.")
        counts = pixel_scores.count_pairs(true, self._map.labels, self._classes, ignored)
        _check_labels([label for label, _ in counts], self._config)
        self._counts.update(counts)

    def result(self) -> dict[str, float]:
        scores = pixel_scores.summarize(self._counts, self._classes)
        by_class = self._config.evaluation.report_per_class_iou
        return scores if by_class else {"mean_iou": scores["mean_iou"]}


def _check_labels(labels: list[int], config: Any) -> None:
    if (highest := max(labels, default=0)) >= config.model.num_classes:
        raise InputError(
            f"A validation record has the label {highest}. Correct the label, or "
            f"task.model.num_classes, which is {config.model.num_classes}."
        )


def _records(params: Any) -> tf.data.Dataset:
    files = sorted(input_reader.match_files(params.input_path))
    return dataset_fn.pick_dataset_fn(params.file_type)(files)
