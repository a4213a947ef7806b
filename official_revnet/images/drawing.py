"""Draws boxes and masks on an image, and lays pictures out on a sheet."""

import collections
import colorsys
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from official_revnet.images import fonts
from official_revnet.shapes import patches

_MASK_OPACITY = 110
_GOLDEN_RATIO = 0.618
_THUMBNAIL, _CROWDED_THUMBNAIL, _MOST_MARKS_IN_A_THUMBNAIL = 256, 512, 50
_CAPTION_SIZE, _CAPTION_HEIGHT, _GAP = 12, 48, 8
# Beyond either of these, one key takes the place of the boxes' own captions.
_MOST_CAPTIONS, _MOST_SHARE_UNDER_CAPTIONS = 40, 0.1
_LINES_ACROSS_A_BOX = 20


class Mark(NamedTuple):
    """An object or a region to draw.

    Attributes:
      name: Its class's.
      box: Left, top, right and bottom in pixels.
      mask: It may be for the same image at another size.
    """

    label: int
    name: str
    box: tuple[float, ...] | None = None
    mask: patches.Patch | None = None
    score: float | None = None

    @property
    def caption(self) -> str:
        return self.name if self.score is None else f"{self.name} {self.score:.2f}"


def thumbnail_side(marks: Sequence[Mark]) -> int:
    """Returns the longer side at which a sheet shows these marks."""
    return _THUMBNAIL if len(marks) <= _MOST_MARKS_IN_A_THUMBNAIL else _CROWDED_THUMBNAIL


def draw(image: Image.Image, marks: Sequence[Mark], longer_side: int | None = None) -> Image.Image:
    """Draws the marks on the image, the first on top. Label 0, the background, is not drawn."""
    picture = scaled(image, longer_side) if longer_side else image.copy()
    scale = max(picture.size) / max(image.size)
    shown = [mark for mark in reversed(marks) if mark.label]
    for mark in shown:
        if mark.mask is not None:
            _tint(picture, mark.mask, _colour(mark.label))
    pen = ImageDraw.Draw(picture)
    text_size = max(10, max(picture.size) // 50)
    boxed = [(mark, [scale * each for each in mark.box]) for mark in shown if mark.box]
    usual_side = statistics.median([min(r - x, b - y) for _, (x, y, r, b) in boxed] or [0])
    line = max(min(text_size // 5, round(usual_side / _LINES_ACROSS_A_BOX)), 1)
    for mark, box in boxed:
        pen.rectangle(box, outline=_colour(mark.label), width=line)

    key = [(mark.label, mark.name) for mark in shown if not mark.box]
    captions = (fonts.for_pillow(mark.caption, text_size) for mark, _ in boxed[:_MOST_CAPTIONS])
    covered = sum(text_size * font.getlength(text) for font, text in captions)
    if len(boxed) > _MOST_CAPTIONS or covered > _MOST_SHARE_UNDER_CAPTIONS * math.prod(
        picture.size
    ):
        counts = collections.Counter((mark.label, mark.name) for mark, _ in boxed).most_common()
        key += [(label, f"{name}: {count:,}") for (label, name), count in counts]
    else:
        for mark, box in boxed:
            _write(pen, (box[0], box[1]), mark.caption, mark.label, text_size)
    for row, (label, text) in enumerate(key):
        _write(pen, (0, 1.4 * row * text_size), text, label, text_size)
    return picture


def scaled(image: Image.Image, longer_side: int) -> Image.Image:
    """Scales an image to that longer side. The shorter keeps at least a pixel."""
    width, height = (max(round(side * longer_side / max(image.size)), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def sheet(thumbnails: Sequence[tuple[Image.Image, str]], columns: int = 4) -> Image.Image:
    """Sets pictures in rows, each over a caption of up to three lines."""
    width = max(_THUMBNAIL, *(picture.width for picture, _ in thumbnails))
    height = max(picture.height for picture, _ in thumbnails) + _CAPTION_HEIGHT + _GAP
    rows, pitch = math.ceil(len(thumbnails) / columns), width + _GAP
    page = Image.new("RGB", (min(columns, len(thumbnails)) * pitch, rows * height), "white")
    for index, (picture, caption) in enumerate(thumbnails):
        cell = Image.new("RGB", (width, height), "white")  # It cuts off a long caption.
        cell.paste(picture)
        font, text = fonts.for_pillow(caption, _CAPTION_SIZE)
        ImageDraw.Draw(cell).multiline_text((0, picture.height + 2), text, "black", font)
        page.paste(cell, (index % columns * pitch, index // columns * height))
    return page


def _tint(picture: Image.Image, mask: patches.Patch, colour: tuple[int, ...]) -> None:
    scales = np.tile(np.divide(picture.size, mask.size), 2)
    corners = np.round(scales * (mask.left, mask.top, mask.right, mask.bottom)).astype(int)
    left, top, right, bottom = corners.tolist()
    if right > left and bottom > top:
        opacity = Image.fromarray(mask.pixels * np.uint8(_MASK_OPACITY))
        picture.paste(colour, (left, top), opacity.resize((right - left, bottom - top)))


def _write(pen: Any, place: tuple[float, float], text: str, label: int, size: int) -> None:
    font, text = fonts.for_pillow(text, size)
    pen.rectangle(pen.textbbox(place, text, font), fill=_colour(label))
    pen.text(place, text, "black", font)


def _colour(label: int) -> tuple[int, ...]:
    """Picks a label's colour, far from those of its neighbours."""
    rgb = colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.6, 1)
    return tuple(round(255 * part) for part in rgb)
