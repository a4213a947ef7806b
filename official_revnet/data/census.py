"""Counts what has been written, in tables whose size does not depend on its amount."""

import collections
import zlib

from official_revnet.data import examples, features


class Census:
    """Counts of the records.

    Attributes:
      examples: By split.
      labels: How many images, or for detection how many objects, have each label.
      shrunk: How many images were scaled down.
      looks: For each way in which an image can look odd, how many do, and the first.
      doubts: How many images did not suit the data set's pixel scale.
      cut_boxes: How many boxes lost much of their area to the image's edges.
      largest: The greatest height and the greatest width of the images as they are stored.
      pixels: Of all those images together.
      has_png: Whether any is stored as a PNG.
    """

    def __init__(self) -> None:
        self.examples: collections.Counter[str] = collections.Counter()
        self.labels: collections.Counter[int] = collections.Counter()
        self.labels_by_split = {split: collections.Counter[int]() for split in examples.SPLITS}
        self.most_objects = self.shrunk = self.bytes = self.checksum = 0
        self.doubts = self.cut_boxes = self.difficult_boxes = 0
        self.looks: dict[str, tuple[int, object]] = {}
        self.first_doubt = ""
        self.largest, self.pixels, self.has_png = [0, 0], 0, False

    def add(self, ready: features.Features, record: bytes) -> None:
        example = ready.example
        self.examples[example.split] += 1
        self.labels.update(ready.labels)
        self.labels_by_split[example.split].update(ready.labels)
        self.most_objects = max(self.most_objects, len(ready.labels))
        self.shrunk += ready.is_shrunk
        self.cut_boxes += ready.cut_boxes
        self.difficult_boxes += sum(box.is_difficult for box in example.boxes)
        (height,), (width,) = ready.values["image/height"], ready.values["image/width"]
        self.largest = [max(self.largest[0], height), max(self.largest[1], width)]
        self.pixels += height * width
        self.has_png |= ready.values["image/format"] == [b"png"]
        self.bytes += len(record)
        self.checksum = zlib.crc32(record, self.checksum)
        if ready.look:
            count, first = self.looks.get(ready.look, (0, example.image))
            self.looks[ready.look] = count + 1, first
        if ready.doubts:
            self.doubts += 1
            self.first_doubt = self.first_doubt or f"{example.image} {ready.doubts[0]}"

    @property
    def validation_split(self) -> str:
        return "val" if self.examples["val"] else "test"
