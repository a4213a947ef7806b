"""Counts what the prepared data holds, in tables whose size does not depend on its amount."""

import collections

import numpy as np

from official_revnet.data import features


class Census:
    """Counts of the data. `box_sides` are in thousandths of the image's longer side."""

    def __init__(self) -> None:
        self.examples: collections.Counter[str] = collections.Counter()
        self.labels: collections.Counter[int] = collections.Counter()
        self.widths: collections.Counter[int] = collections.Counter()
        self.heights: collections.Counter[int] = collections.Counter()
        self.box_sides: collections.Counter[int] = collections.Counter()
        self.most_objects = 0

    def add(self, split: str, example: features.Features) -> None:
        self.examples[split] += 1
        self.labels.update(example.labels)
        self.widths[example.size[0]] += 1
        self.heights[example.size[1]] += 1
        self.box_sides.update(max(round(1000 * side), 1) for side in example.box_sides)
        self.most_objects = max(self.most_objects, len(example.box_sides))

    @property
    def validation_split(self) -> str:
        return "val" if self.examples["val"] else "test"


def quantile(counts: collections.Counter[int], share: float) -> int:
    values = sorted(counts)
    reached = np.cumsum([counts[value] for value in values])
    return values[int(np.searchsorted(reached, share * reached[-1]))]
