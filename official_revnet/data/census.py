"""Counts what has been written. Only the fingerprints grow with its amount."""

import collections
import zlib
from typing import Any

from official_revnet.data import features
from official_revnet.labels import boxes, examples, originals
from official_revnet.labels.record_values import Values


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
      inputs: By split, how many images or tiles the network gets to score it.
      pieces: How many the training images were cut into, if they were.
      most_objects: In one image, or if there are pieces, in one piece.
      region_sides: Those of the regions in a few masks.
      fingerprints: By split, those of the images in a row.
      has_png: Whether any is stored as a PNG.
      originals: As for the manifest.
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
        self.pieces = self.records = 0
        self.inputs = collections.Counter[str]()
        self.fingerprints = collections.defaultdict[str, bytearray](bytearray)
        self.region_sides: list[float] = []
        self.originals: dict[str, dict[str, Any]] = {}

    def add_image(self, ready: features.Features) -> None:
        example = ready.example
        self.examples[example.split] += 1
        self.labels.update(ready.labels.labels)
        self.labels_by_split[example.split].update(ready.labels.labels)
        self.fingerprints[example.split] += ready.fingerprint
        self.inputs[example.split] += ready.inputs
        self.pieces += len(ready.pieces or ())
        self.region_sides += ready.region_sides
        self.shrunk += ready.is_shrunk
        self.cut_boxes += ready.labels.cut_boxes
        self.difficult_boxes += sum(box.is_difficult for box in example.boxes)
        (height,), (width,) = ready.values["image/height"], ready.values["image/width"]
        self.largest = [max(self.largest[0], height), max(self.largest[1], width)]
        self.pixels += height * width
        self.has_png |= ready.values["image/format"] == [b"png"]
        if originals.FINGERPRINT in ready.values:
            self.originals[ready.fingerprint.hex()] = originals.describe(example.file)
        if ready.look:
            count, first = self.looks.get(ready.look, (0, example.image))
            self.looks[ready.look] = count + 1, first
        if ready.doubts:
            self.doubts += 1
            self.first_doubt = self.first_doubt or f"{example.image} {ready.doubts[0]}"

    def add_record(self, values: Values, record: bytes, is_piece: bool) -> None:
        self.records += 1
        self.bytes += len(record)
        self.checksum = zlib.crc32(record, self.checksum)
        if is_piece or not self.pieces:  # The training split comes first.
            self.most_objects = max(self.most_objects, len(values.get(boxes.LABELS, ())))

    @property
    def validation_split(self) -> str:
        return "val" if self.examples["val"] else "test"

    @property
    def validation_inputs(self) -> int:
        return self.inputs[self.validation_split]
