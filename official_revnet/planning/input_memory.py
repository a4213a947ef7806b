"""Estimates and limits the memory of the input pipeline, which on a CPU is the budget's too.

The finished batches that wait are counted with the step. This is what comes before them: the
records that are being shuffled, and the images that are being decoded and parsed.
"""

import dataclasses
import io
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from official_revnet.errors import InputError
from official_revnet.garden.tasks import counting, inputs, kinds, small_images
from official_revnet.images import image_files
from official_revnet.labels import record_values

_RECORDS_SAMPLED = 16
# The shares of the budget for shuffling, and for parsing more than one image at a time.
_FOR_SHUFFLING, _FOR_THREADS = 1 / 16, 1 / 16
# For each stored pixel. A decoded image waits while another is parsed. The parsers of detectors and
# segmenters hold two float32 copies of the image, and Mask R-CNN's three of each mask.
_DECODED_BYTES, _FLOAT_BYTES, _MASK_BYTES = 6, 24, 12
_MATCHING_BYTES_OF_AN_ANCHOR = 100


@dataclasses.dataclass(frozen=True)
class InputMemory:
    """Limits for the pipeline, and the bytes that it takes within them.

    Attributes:
      threads: How many images it may parse at once, or None for any number.
      shuffled: The `shuffle_buffer_size` that fits, or None to leave that alone.
    """

    bytes: int = 0
    threads: int | None = None
    shuffled: int | None = None


def fit(task: Any, memory: float, evaluates: bool) -> InputMemory:
    """Returns the limits that suit `memory` bytes, from a sample of the `task:` block's records."""
    if not kinds.find(task) or isinstance(task, small_images.TaskConfig):
        return InputMemory()
    keys = ["train_data", "validation_data"] if evaluates else ["train_data"]
    samples = {key: [*_measure_sample(task, key)] for key in keys}
    if not samples["train_data"]:
        return InputMemory()
    record = sum(size for size, _ in samples["train_data"]) / len(samples["train_data"])
    parsing = max(needed for sample in samples.values() for _, needed in sample)
    shuffled = min(task.train_data.shuffle_buffer_size, math.ceil(_FOR_SHUFFLING * memory / record))
    threads = min(math.ceil(_FOR_THREADS * memory / parsing), os.cpu_count() or 1)
    return InputMemory(int(shuffled * record + threads * parsing), threads, shuffled)


def _measure_sample(task: Any, key: str) -> Iterator[tuple[int, int]]:
    """Yields the bytes of the first records, and those that parsing each takes."""
    data = task.get(key)
    is_in_tiles = key == "validation_data" and task.get("tile_size")
    try:
        records = counting.read_records(data, inputs.matching_files(data, key))
        for record in itertools.islice(records, _RECORDS_SAMPLED):
            values = record_values.parse(record)
            encoded = values[data.get("image_field_key") or "image/encoded"][0]
            pixels = math.prod(image_files.open_header(io.BytesIO(encoded)).size)
            needed = 2 * len(record) + pixels * _DECODED_BYTES
            if not kinds.classifies(task) and not is_in_tiles:
                masks = len(values.get("image/object/mask", ())) * task.model.get("include_mask", 0)
                needed += pixels * (_FLOAT_BYTES + masks * _MASK_BYTES)
                needed += _count_anchors(task.model) * _MATCHING_BYTES_OF_AN_ANCHOR
            yield len(record), needed
    except (InputError, tf.errors.DataLossError, DecodeError, OSError, LookupError):
        return  # The pipeline's own check names the file or record, and says what is wrong with it.


def _count_anchors(model: Any) -> int:
    if "anchor" not in model:
        return 0
    levels = range(model.min_level, model.max_level + 1)
    places = sum(math.prod(model.input_size[:2]) // 4**level for level in levels)
    return places * model.anchor.num_scales * len(model.anchor.aspect_ratios)
