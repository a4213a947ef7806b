"""Draws a few of the training records, for the user to check their labels."""

import math
from collections.abc import Sequence
from pathlib import Path

from official_revnet.images import drawing
from official_revnet.labels import base, label_kinds, large_files
from official_revnet.labels.record_values import Values
from official_revnet.shapes import windows

FILE = "preview.jpg"
_SHOWN = 12


class Preview:
    """Keeps the first records. Of pieces, it takes a few from each image that show something."""

    def __init__(self, kind: base.LabelKind, training_images: int) -> None:
        self._kind, self._most_of_an_image = kind, math.ceil(_SHOWN / training_images)
        self._kept: list[Values] = []
        self._empty: list[Values] = []
        self._are_pieces = False

    def offer(self, values: Values, is_piece: bool) -> None:
        self._are_pieces, image = is_piece, values["image/source_id"]
        taken = sum(each["image/source_id"] == image for each in self._kept)
        if len(self._kept) == _SHOWN or taken == self._most_of_an_image:
            return
        if not is_piece or self._kind.shows_something(values):
            self._kept.append(values)
        elif len(self._empty) < _SHOWN:
            self._empty.append(values)

    def save(self, folder: Path, names: Sequence[str]) -> None:
        thumbnails = []
        for values in (self._kept + self._empty)[:_SHOWN]:
            one = label_kinds.decode_record(large_files.open_all(values, folder))
            marks, words = one.kind.describe(one.truth, names)
            crop = windows.whole(one.image.size) if self._are_pieces else None
            picture = drawing.thumbnail(one.image, marks, crop)
            thumbnails.append((picture, f"{words}\n{one.name}".strip()))
        drawing.sheet(thumbnails).save(folder / FILE, quality=90, subsampling=0)
