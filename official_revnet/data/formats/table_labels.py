"""Decides what the classes in a table are: one for each image, several, or no classes at all."""

import collections
import re
from collections.abc import Collection
from pathlib import Path

from official_revnet.data.formats.annotation_files import some
from official_revnet.errors import InputError

_NUMBER = re.compile(r"[-+]?\d*([.,]\d+)?([eE][-+]?\d+)?")
_QUANTITY = re.compile(
    r"(^|[\W_])(age|count|weight|mass|size|height|length|area|volume|price|temperature|score)($|[\W_])",
    re.IGNORECASE,
)
_MOST_GRADES = 10
# A few images in two rows are more likely a slip.
_LEAST_SHARE_IN_SEVERAL_ROWS = 0.1


class Tally:
    """The classes of each image, from all of its rows."""

    def __init__(self) -> None:
        self.by_image: dict[Path, tuple[str, ...]] = collections.defaultdict(tuple)
        self._has_several_in_a_row = False

    def add(self, image: Path, names: list[str]) -> None:
        self._has_several_in_a_row |= len(names) > 1
        self.by_image[image] = tuple(dict.fromkeys([*self.by_image[image], *names]))

    def has_several(self) -> bool:
        count = sum(len(names) > 1 for names in self.by_image.values())
        is_common = count >= max(_LEAST_SHARE_IN_SEVERAL_ROWS * len(self.by_image), 2)
        return self._has_several_in_a_row or is_common


def refuse_measurements(names: Collection[str], column: str, path: Path) -> None:
    numbers = [_NUMBER.fullmatch(name) for name in names]
    if len(numbers) < 3 or not all(numbers):
        return
    has_fractions = any(each and each[1] for each in numbers)
    if has_fractions or (len(numbers) > _MOST_GRADES and _QUANTITY.search(column)):
        raise InputError(
            f"In {path}, {column} looks like a measurement: {some(sorted(names))}. Only classes "
            "can be learnt, so sort the values into a few. If each is a class after all, add "
            "--task=classification."
        )
