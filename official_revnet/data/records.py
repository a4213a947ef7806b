"""Writes sharded TFRecords, and reads them back."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.labels import large_files, record_values
from official_revnet.labels.record_values import Values

_EXAMPLES_PER_SHARD = 1_000


@contextlib.contextmanager
def writing(
    folder: Path, split: str, count: int, most_per_shard: int | None = None
) -> Iterator[Callable[[Values], bytes]]:
    """Gives a function that writes and returns a record, in shards that suit `count` of them."""
    per_shard = math.ceil(
        count / math.ceil(count / min(most_per_shard or count, _EXAMPLES_PER_SHARD))
    )
    positions = itertools.count()
    writer: Any = None
    with contextlib.ExitStack() as open_shard:

        def write(values: Values) -> bytes:
            nonlocal writer
            shard, place = divmod(next(positions), per_shard)
            if not place:
                open_shard.close()
                path = folder / manifest.records_pattern(split).replace("*", f"{shard:05}")
                writer = open_shard.enter_context(tf.io.TFRecordWriter(str(path)))
            writer.write(record := record_values.serialize(values))
            return record

        try:
            yield write
            open_shard.close()
        except tf.errors.OpError as error:
            raise OSError(error.message) from error


def read(folder: Path, split: str) -> Iterator[Values]:
    for path in sorted(folder.glob(manifest.records_pattern(split))):
        try:
            stream = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
            yield from (large_files.open_all(record_values.parse(x), folder) for x in stream)
        except tf.errors.DataLossError as error:
            raise InputError(
                f"{path} is cut short or damaged. Copy or prepare it again."
            ) from error
