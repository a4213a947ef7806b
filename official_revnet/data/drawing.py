"""Draws boxes and masks on an image, and lays pictures out on a sheet."""

import colorsys
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

_MASK_OPACITY = 110
_GOLDEN_RATIO = 0.618
TILE = 256
_CAPTION_SIZE, _CAPTION_HEIGHT, _GAP = 12, 48, 8


class Mark(NamedTuple):
    """`box` is left, top, right and bottom in pixels. `mask` covers the whole image."""

    label: int
    text: str
    box: tuple[float, ...] | None = None
    mask: np.ndarray | None = None


def draw(image: Image.Image, marks: Sequence[Mark], longer_side: int | None = None) -> Image.Image:
    """Draws the marks on the image, the first on top. Label 0, the background, is not drawn."""
    picture = ImageOps.contain(image, (longer_side,) * 2) if longer_side else image.copy()
    scale = max(picture.size) / max(image.size)
    shown = [mark for mark in reversed(marks) if mark.label]
    for mark in shown:
        if mark.mask is not None:
            opacity = Image.fromarray(mark.mask * np.uint8(_MASK_OPACITY)).resize(picture.size)
            picture.paste(_colour(mark), (0, 0), opacity)
    pen = ImageDraw.Draw(picture)
    text_size = max(10, max(picture.size) // 50)
    font = ImageFont.load_default(text_size)
    boxes = [mark.box and [scale * each for each in mark.box] for mark in shown]
    for mark, box in zip(shown, boxes, strict=True):
        if box:
            pen.rectangle(box, outline=_colour(mark), width=text_size // 5)
    for row, (mark, box) in enumerate(zip(shown, boxes, strict=True)):
        place = (box[0], box[1]) if box else (0, 1.4 * row * text_size)
        pen.rectangle(pen.textbbox(place, mark.text, font), fill=_colour(mark))
        pen.text(place, mark.text, "black", font)
    return picture


def sheet(tiles: Sequence[tuple[Image.Image, str]], columns: int = 4) -> Image.Image:
    """Sets pictures of up to `TILE` pixels in rows, each over a caption of up to three lines."""
    width = TILE + _GAP
    height = max(picture.height for picture, _ in tiles) + _CAPTION_HEIGHT + _GAP
    rows = math.ceil(len(tiles) / columns)
    page = Image.new("RGB", (min(columns, len(tiles)) * width, rows * height), "white")
    font = ImageFont.load_default(_CAPTION_SIZE)
    for index, (picture, caption) in enumerate(tiles):
        cell = Image.new("RGB", (TILE, height), "white")  # It cuts off a long caption.
        cell.paste(picture)
        ImageDraw.Draw(cell).multiline_text((0, picture.height + 2), caption, "black", font)
        page.paste(cell, (index % columns * width, index // columns * height))
    return page


def _colour(mark: Mark) -> tuple[int, ...]:
    """Picks a label's colour, far from those of its neighbours."""
    rgb = colorsys.hsv_to_rgb(mark.label * _GOLDEN_RATIO % 1, 0.6, 1)
    return tuple(round(255 * part) for part in rgb)
