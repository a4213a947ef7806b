"""Counts what has been written, in tables whose size does not depend on its amount."""

import collections
import zlib

from official_revnet.data import features


class Census:
    """Counts of the records.

    Attributes:
      examples: By split.
      labels: How many images, or for detection how many objects, have each label.
      shrunk: How many images were scaled down.
    """

    def __init__(self) -> None:
        self.examples: collections.Counter[str] = collections.Counter()
        self.labels: collections.Counter[int] = collections.Counter()
        self.most_objects = self.shrunk = self.bytes = self.checksum = 0

    def add(self, split: str, example: features.Features, record: bytes) -> None:
        self.examples[split] += 1
        self.labels.update(example.labels)
        self.most_objects = max(self.most_objects, len(example.labels))
        self.shrunk += example.is_shrunk
        self.bytes += len(record)
        self.checksum = zlib.crc32(record, self.checksum)

    @property
    def validation_split(self) -> str:
        return "val" if self.examples["val"] else "test"
