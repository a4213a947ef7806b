"""Turns examples into the features that Model Garden's decoders read."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.data import examples, outlines, pieces, survey
from official_revnet.data.audit import looks
from official_revnet.data.examples import UnusableError
from official_revnet.files import image_files, pixel_scale, record_labels, size_limit
from official_revnet.files.pixel_scale import Pixels
from official_revnet.files.record_labels import Values
from official_revnet.files.size_limit import SizeLimit

_MOST_THREADS, _PIXELS_FOR_THREADS = 16, 2**27
# TensorFlow decodes no larger JPEG.
_MOST_JPEG_PIXELS = (2**29 - 1) // 3
_LEAST_SHARE_INSIDE = 0.9
_MASKS_MEASURED = 16
# COCO's scorer passes over an object whose area is in none of its ranges. Training reads no area.
_AREA_NOT_SCORED = -1.0


@dataclasses.dataclass(frozen=True)
class Storage:
    """How images are turned into records.

    Attributes:
      limit: What they are scaled down to, if anything.
      is_lossless: Whether an image that is no JPEG already is stored as a PNG.
      usual_pixels: Of one image. With large ones, fewer are converted at once.
      tile_size: For a detector or a segmenter in tiles. Training images are cut into pieces, and
        the others keep each object's mask as a patch.
    """

    limit: SizeLimit | None = None
    pixels: Pixels | None = None
    is_lossless: bool = False
    usual_pixels: int = 1
    tile_size: int | None = None


@dataclasses.dataclass
class Features:
    """What is written for one example, and what the census counts of it.

    Attributes:
      dropped: Why each box that was left out was.
      cut_boxes: How many boxes lost much of their area to the image's edges.
      doubts: Why the image may have been misread.
      look: What is odd about the image, as `looks.judge` says.
      pieces: If there are any, they are written in place of `values`.
      region_sides: In pixels before any scaling. Only the first few masks are measured, and none
        for tiles, which shrink nothing.
    """

    example: examples.Example
    values: Values = dataclasses.field(default_factory=dict)
    is_shrunk: bool = False
    labels: list[int] = dataclasses.field(default_factory=list)
    dropped: list[str] = dataclasses.field(default_factory=list)
    cut_boxes: int = 0
    doubts: list[str] = dataclasses.field(default_factory=list)
    look: str | None = None
    pieces: list[Values] = dataclasses.field(default_factory=list)
    region_sides: list[float] = dataclasses.field(default_factory=list)


def convert_each(
    source: examples.Source,
    chosen: Iterable[examples.Example],
    storage: Storage,
    skip: examples.Skip,
) -> Iterator[Features]:
    """Converts examples on threads, in order and only a few ahead. Reports the unusable ones."""
    fitting = max(_PIXELS_FOR_THREADS // storage.usual_pixels, 1)
    workers = min(os.cpu_count() or 1, _MOST_THREADS, fitting)
    ahead: collections.deque[tuple[object, futures.Future[Features]]] = collections.deque()

    def finished(keep_ahead: int) -> Iterator[Features]:
        while len(ahead) > keep_ahead:
            image, job = ahead.popleft()
            try:
                ready = job.result()
            except UnusableError as error:
                skip(image, str(error))
                continue
            for reason in ready.dropped:
                skip(image, reason)
            yield ready

    with futures.ThreadPoolExecutor(workers) as pool:
        for identifier, example in enumerate(chosen, 1):
            job = pool.submit(_convert, source, example, identifier, storage)
            ahead.append((example.image, job))
            yield from finished(min(4 * workers, fitting))
        yield from finished(0)


def _convert(
    source: examples.Source,
    example: examples.Example,
    identifier: int,
    storage: Storage,
) -> Features:
    mask = None
    if example.mask and source.read_mask:
        mask = Image.fromarray(source.read_mask(example.mask))
    features = Features(example)
    encoded, original, size = _read_image(features, mask.size if mask else example.size, storage)
    values: Values = {
        "image/encoded": [encoded],
        "image/format": [b"png" if encoded.startswith(b"\x89PNG") else b"jpeg"],
        "image/filename": [examples.clean_name(example.name).encode()],
        "image/source_id": [b"%d" % identifier],
        "image/width": [size[0]],
        "image/height": [size[1]],
    }
    features.values, features.is_shrunk = values, size != original
    if example.label is not None:
        values["image/class/label"] = features.labels = [example.label]
    if mask:
        if identifier <= _MASKS_MEASURED and not storage.tile_size:
            features.region_sides = survey.measure_regions(np.asarray(mask))
        mask = mask.resize(size, Image.Resampling.NEAREST)
        values[record_labels.REGIONS] = [image_files.encode(mask, is_lossless=True)]
        features.labels = np.flatnonzero(mask.histogram()[: examples.IGNORED_PIXEL]).tolist()
    with_masks = source.task == examples.INSTANCE_SEGMENTATION
    if size != original and (with_masks or source.task == examples.DETECTION):
        values["image/area_scale"] = [original[0] * original[1] / (size[0] * size[1])]
    for box in example.boxes:
        try:
            own = _object(box, example, original)
            if with_masks:
                own |= _outline(box, example, original, size, bool(storage.tile_size))
            if box.is_difficult or box.area:
                own["area"] = _AREA_NOT_SCORED if box.is_difficult else box.area
            for name, value in own.items():
                values.setdefault(f"image/object/{name}", []).append(value)
            features.labels.append(box.label)
            features.cut_boxes += _is_cut(box, (1, 1) if example.in_shares else original)
        except UnusableError as error:
            corners = ", ".join(f"{each:g}" for each in box.corners)
            features.dropped.append(f"the box ({corners}) {error}")
    if features.dropped and not features.labels:
        raise UnusableError(f"{features.dropped[0]}, and no other is left")
    if storage.tile_size and example.split == "train":
        features.pieces = pieces.cut(values, storage.tile_size)
    return features


def _read_image(
    features: Features,
    labelled_size: tuple[int, int] | None,
    storage: Storage,
) -> tuple[bytes, tuple[int, int], tuple[int, int]]:
    """Returns a JPEG or a PNG, with the image's size before and after it was scaled down.

    What is odd about the image is noted in `features`.
    """
    file = features.example.image
    try:
        stored = image_files.load(file) if isinstance(file, Path) else Image.fromarray(file)
        unturned = image_files.to_rgb(stored, storage.pixels, features.doubts.append)
        image = image_files.upright(unturned)
        if labelled_size not in (None, image.size):
            image = unturned  # Some labelling tools show a photo without turning it.
        rgb = size_limit.shrunk(image, storage.limit)
    except image_files.UnreadableImageError as error:
        raise UnusableError(str(error)) from error
    if labelled_size not in (None, image.size):
        sizes = ("x".join(map(str, each)) for each in (image.size, labelled_size or ()))
        raise UnusableError("is {}, but its annotation is for {} pixels".format(*sizes))
    if isinstance(file, Path):
        is_deep = stored.mode.startswith("I") or pixel_scale.DEEP_COLOURS in stored.info
        features.look = looks.judge(image, stored.format != "JPEG", is_deep)
    is_short = max(rgb.size) <= image_files.LONGEST_JPEG_SIDE
    suits_jpeg = is_short and rgb.width * rgb.height <= _MOST_JPEG_PIXELS
    is_ready = stored.format == "JPEG" and stored.mode in ("RGB", "L") and rgb is unturned
    if isinstance(file, Path) and is_ready and suits_jpeg:
        # An EXIF orientation left in it is harmless: TensorFlow ignores that.
        return file.read_bytes(), image.size, image.size
    return image_files.encode(rgb, storage.is_lossless or not suits_jpeg), image.size, rgb.size


def _object(
    box: examples.Box, example: examples.Example, original: tuple[int, int]
) -> dict[str, Any]:
    left, top, right, bottom = box.shares(original, example.in_shares)
    if right <= left or bottom <= top:
        raise UnusableError("has no area inside the image")
    if not example.in_shares and max(box.corners) <= 1 < min(original):
        raise UnusableError("is within one pixel; give pixels, not fractions of the image")
    return {
        "bbox/xmin": left,
        "bbox/ymin": top,
        "bbox/xmax": right,
        "bbox/ymax": bottom,
        "class/label": box.label,
        "is_crowd": int(box.is_crowd),
        "area": (right - left) * (bottom - top) * (original[0] * original[1]),
    }


def _outline(
    box: examples.Box,
    example: examples.Example,
    original: tuple[int, int],
    size: tuple[int, int],
    as_patch: bool,
) -> dict[str, Any]:
    is_in_shares = example.in_shares and isinstance(box.outline, list)
    mask = outlines.draw(box.outline, (1, 1) if is_in_shares else original, size)
    pixels = mask.pixels if as_patch else mask.to_whole()
    png = image_files.encode(Image.fromarray(pixels.view(np.uint8)), is_lossless=True)
    area = int(mask.pixels.sum()) * (original[0] * original[1]) / (size[0] * size[1])
    if as_patch:
        return {"patch/encoded": png, "patch/left": mask.left, "patch/top": mask.top, "area": area}
    return {"mask": png, "area": area}


def _is_cut(box: examples.Box, size: tuple[int, int]) -> bool:
    left, top, right, bottom = box.shares(size, in_shares=False)
    whole = abs((box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]))
    return (right - left) * size[0] * (bottom - top) * size[1] < _LEAST_SHARE_INSIDE * whole
