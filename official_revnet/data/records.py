"""Writes sharded TFRecords."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from official.vision.data import tfrecord_lib

_EXAMPLES_PER_SHARD = 1_000


def pattern(split: str) -> str:
    return f"{split}-*.tfrecord"


@contextlib.contextmanager
def writing(folder: Path, split: str, count: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Gives a function to call with the features of up to `count` examples."""
    per_shard = math.ceil(count / math.ceil(count / _EXAMPLES_PER_SHARD))
    positions = itertools.count()
    writer: Any = None
    with contextlib.ExitStack() as open_shard:

        def write(values: dict[str, list[Any]]) -> None:
            nonlocal writer
            shard, place = divmod(next(positions), per_shard)
            if not place:
                open_shard.close()
                path = folder / pattern(split).replace("*", f"{shard:05}")
                writer = open_shard.enter_context(tf.io.TFRecordWriter(str(path)))
            features = {name: tfrecord_lib.convert_to_feature(x) for name, x in values.items()}
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString(deterministic=True))

        try:
            yield write
            open_shard.close()
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
