"""Writes sharded TFRecords."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

_EXAMPLES_PER_SHARD = 1_000
_LISTS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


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
            example = tf.train.Example()
            for name, items in values.items():
                getattr(example.features.feature[name], _LISTS[type(items[0])]).value.extend(items)
            writer.write(example.SerializeToString(deterministic=True))

        try:
            yield write
            open_shard.close()
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
