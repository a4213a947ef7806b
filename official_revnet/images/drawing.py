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
from official_revnet.images.image_sources import ImageSource
from official_revnet.shapes import lazy_arrays, patches, windows
from official_revnet.shapes.windows import Size, Window

_MASK_OPACITY = 110
_GOLDEN_RATIO = 0.618
_THUMBNAIL, _CROWDED_THUMBNAIL, _MOST_MARKS_IN_A_THUMBNAIL = 256, 512, 50
_CAPTION_SIZE, _CAPTION_HEIGHT, _GAP = 12, 48, 8
# Beyond any of these, one key takes the place of the boxes' own captions.
_MOST_CAPTIONS, _MOST_SHARE_UNDER_CAPTIONS, _MOST_SHARE_OF_A_BOX_COVERED = 40, 0.1, 0.25
_LINES_ACROSS_A_BOX = 20


class Mark(NamedTuple):
    """An object or a region to draw.

    Attributes:
      name: Its class's.
      box: Left, top, right and bottom in pixels.
      regions: In place of a mask, the label of each of the image's pixels.
    """

    label: int
    name: str
    box: tuple[float, ...] | None = None
    mask: patches.Patch | None = None
    score: float | None = None
    regions: lazy_arrays.Array | None = None

    @property
    def caption(self) -> str:
        return self.name if self.score is None else f"{self.name} {self.score:.2f}"

    def within(self, window: Window) -> "Mark | None":
        """Returns the mark in a window's own pixels, unless it lies outside."""
        left, top, right, bottom = window
        if self.regions is not None:
            return self._replace(regions=lazy_arrays.cropped(self.regions, window))
        x, y, r, b = self.box or window
        if x >= right or y >= bottom or r <= left or b <= top:
            return None
        box = self.box and (x - left, y - top, r - left, b - top)
        return self._replace(
            box=box, mask=self.mask and self.mask.moved(-left, -top, windows.size_of(window))
        )


def thumbnail(image: ImageSource, marks: Sequence[Mark], crop: Window | None = None) -> Image.Image:
    """Draws the marks at a size for a `sheet`. A crop keeps its own size, as far as that goes."""
    if crop is None:
        is_crowded = sum(bool(mark.box) for mark in marks) > _MOST_MARKS_IN_A_THUMBNAIL
        return draw(image, marks, _CROWDED_THUMBNAIL if is_crowded else _THUMBNAIL)
    inside = [*filter(None, (mark.within(crop) for mark in marks))]
    side = min(max(*windows.size_of(crop), _THUMBNAIL), _CROWDED_THUMBNAIL)
    return draw(image.cropped(crop), inside, side)


def draw(image: ImageSource, marks: Sequence[Mark], longer_side: int | None = None) -> Image.Image:
    """Draws the marks on the image, the first on top. Label 0, the background, is not drawn."""
    picture = (
        image.read_scaled(_fitted(image.size, longer_side)) if longer_side else image.read().copy()
    )
    shown = [mark for mark in reversed(marks) if mark.label]
    key = _tint_regions(picture, [mark for mark in shown if mark.regions is not None])
    for mark in shown:
        if mark.mask is not None:
            _tint(picture, mark.mask, colour_of(mark.label))
    pen = ImageDraw.Draw(picture)
    text_size = max(10, max(picture.size) // 50)
    scale = max(picture.size) / max(image.size)
    boxed = [(mark, [scale * each for each in mark.box]) for mark in shown if mark.box]
    usual_side = statistics.median([min(r - x, b - y) for _, (x, y, r, b) in boxed] or [0])
    line = max(min(text_size // 5, round(usual_side / _LINES_ACROSS_A_BOX)), 1)
    for mark, box in boxed:
        pen.rectangle(box, outline=colour_of(mark.label), width=line)
    if (places := _place_captions(boxed, picture.size, text_size)) is None:
        counts = collections.Counter((mark.label, mark.name) for mark, _ in boxed).most_common()
        key += [(label, f"{name}: {count:,}") for (label, name), count in counts]
    else:
        for (mark, _), place in zip(boxed, places, strict=True):
            _write(pen, place, mark.caption, mark.label, text_size)
    for row, (label, text) in enumerate(key):
        _write(pen, (0, 1.4 * row * text_size), text, label, text_size)
    return picture


def colour_of(label: int) -> tuple[int, ...]:
    """Picks a label's colour, far from those of its neighbours."""
    rgb = colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.6, 1)
    return tuple(round(255 * part) for part in rgb)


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


def _fitted(size: Size, longer_side: int) -> Size:
    width, height = (max(round(side * longer_side / max(size)), 1) for side in size)
    return width, height


def _place_captions(
    boxed: Sequence[tuple[Mark, list[float]]], size: Size, text_size: int
) -> list[tuple[float, float]] | None:
    """Returns a corner above or below each box, or None if the captions would hide too much."""
    if len(boxed) > _MOST_CAPTIONS:
        return None
    captions, height = np.zeros([len(boxed), 4]), 1.2 * text_size
    for row, (mark, (left, top, _, bottom)) in enumerate(boxed):
        font, text = fonts.for_pillow(mark.caption, text_size)
        x = max(min(left, size[0] - (width := font.getlength(text))), 0)
        y = top - height if top >= height else bottom if bottom + height <= size[1] else 0
        captions[row] = x, y, x + width, y + height
    boxes = np.reshape([box for _, box in boxed], [-1, 1, 4])
    shared = np.minimum(boxes[..., 2:], captions[:, 2:]) - np.maximum(
        boxes[..., :2], captions[:, :2]
    )
    covered, areas = (
        np.maximum(shared, 0).prod(-1).sum(1),
        (boxes[:, 0, 2:] - boxes[:, 0, :2]).prod(1),
    )
    is_crowded = (captions[:, 2:] - captions[:, :2]).prod(
        1
    ).sum() > _MOST_SHARE_UNDER_CAPTIONS * math.prod(size)
    if is_crowded or (covered > _MOST_SHARE_OF_A_BOX_COVERED * areas).any():
        return None
    return [(x, y) for x, y, _, _ in captions.tolist()]


def _tint_regions(picture: Image.Image, marks: Sequence[Mark]) -> list[tuple[int, str]]:
    """Tints the marks of one class map, and returns the label and name of those that show."""
    if not marks or marks[0].regions is None:
        return []
    labels = lazy_arrays.resized(marks[0].regions, picture.size)[:, :]
    present = set(np.unique(labels).tolist())
    for mark in (shown := [each for each in marks if each.label in present]):
        _tint(picture, patches.trimmed(labels == mark.label), colour_of(mark.label))
    return [(mark.label, mark.name) for mark in shown]


def _tint(picture: Image.Image, mask: patches.Patch, colour: tuple[int, ...]) -> None:
    scales = np.tile(np.divide(picture.size, mask.size), 2)
    corners = np.round(scales * (mask.left, mask.top, mask.right, mask.bottom)).astype(int)
    left, top, right, bottom = corners.tolist()
    if right > left and bottom > top:
        opacity = Image.fromarray(mask.pixels * np.uint8(_MASK_OPACITY))
        picture.paste(colour, (left, top), opacity.resize((right - left, bottom - top)))


def _write(pen: Any, place: tuple[float, float], text: str, label: int, size: int) -> None:
    font, text = fonts.for_pillow(text, size)
    pen.rectangle(pen.textbbox(place, text, font), fill=colour_of(label))
    pen.text(place, text, "black", font)
