"""Turns examples into the features that Model Garden's decoders read."""

import collections
import dataclasses
import io
import os
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.data import examples, looks, outlines
from official_revnet.data.examples import UnusableError
from official_revnet.files import image_files, pixel_scale, size_limit
from official_revnet.files.pixel_scale import Pixels
from official_revnet.files.size_limit import SizeLimit

_SMALL_IMAGE_PIXELS = 64 * 64
_MOST_THREADS, _PIXELS_FOR_THREADS = 16, 2**27
# TensorFlow decodes no larger JPEG, and the format itself has no longer side.
_MOST_JPEG_PIXELS, _LONGEST_JPEG_SIDE = (2**29 - 1) // 3, 65_500
_LEAST_SHARE_INSIDE = 0.9
# COCO's scorer passes over an object whose area is in none of its ranges. Training reads no area.
_AREA_NOT_SCORED = -1.0

# By feature name, a list of bytes, whole numbers or floats.
Values = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class Storage:
    """How images are turned into records.

    Attributes:
      limit: What they are scaled down to, if anything.
      is_lossless: Whether an image that is no JPEG already is stored as a PNG.
      usual_pixels: Of one image. With large ones, fewer are converted at once.
    """

    limit: SizeLimit | None = None
    pixels: Pixels | None = None
    is_lossless: bool = False
    usual_pixels: int = 1


@dataclasses.dataclass
class Features:
    """What is written for one example, and what the census counts of it.

    Attributes:
      dropped: Why each box that was left out was.
      cut_boxes: How many boxes lost much of their area to the image's edges.
      doubts: Why the image may have been misread.
      look: What is odd about the image, as `looks.judge` says.
    """

    example: examples.Example
    values: Values = dataclasses.field(default_factory=dict)
    is_shrunk: bool = False
    labels: list[int] = dataclasses.field(default_factory=list)
    dropped: list[str] = dataclasses.field(default_factory=list)
    cut_boxes: int = 0
    doubts: list[str] = dataclasses.field(default_factory=list)
    look: str | None = None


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
        mask = mask.resize(size, Image.Resampling.NEAREST)
        values["image/segmentation/class/encoded"] = [_encode(mask, "PNG")]
        features.labels = np.flatnonzero(mask.histogram()[: examples.IGNORED_PIXEL]).tolist()
    with_masks = source.task == examples.INSTANCE_SEGMENTATION
    if size != original and (with_masks or source.task == examples.DETECTION):
        values["image/area_scale"] = [original[0] * original[1] / (size[0] * size[1])]
    for box in example.boxes:
        try:
            for name, value in _object(box, example, original, size, with_masks).items():
                values.setdefault(f"image/object/{name}", []).append(value)
            features.labels.append(box.label)
            features.cut_boxes += _is_cut(box, (1, 1) if example.in_shares else original)
        except UnusableError as error:
            corners = ", ".join(f"{each:g}" for each in box.corners)
            features.dropped.append(f"the box ({corners}) {error}")
    if features.dropped and not features.labels:
        raise UnusableError(f"{features.dropped[0]}, and no other is left")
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
    suits_jpeg = rgb.width * rgb.height <= _MOST_JPEG_PIXELS and max(rgb.size) <= _LONGEST_JPEG_SIDE
    is_ready = stored.format == "JPEG" and stored.mode in ("RGB", "L") and rgb is unturned
    if isinstance(file, Path) and is_ready and suits_jpeg:
        # An EXIF orientation left in it is harmless: TensorFlow ignores that.
        return file.read_bytes(), image.size, image.size
    if storage.is_lossless or not suits_jpeg:
        return _encode(rgb, "PNG", compress_level=1), image.size, rgb.size
    quality = 100 if rgb.width * rgb.height <= _SMALL_IMAGE_PIXELS else 95
    return _encode(rgb, "JPEG", quality=quality, subsampling=0), image.size, rgb.size


def _object(
    box: examples.Box,
    example: examples.Example,
    original: tuple[int, int],
    size: tuple[int, int],
    with_mask: bool,
) -> dict[str, Any]:
    left, top, right, bottom = box.shares(original, example.in_shares)
    if right <= left or bottom <= top:
        raise UnusableError("has no area inside the image")
    if not example.in_shares and max(box.corners) <= 1 < min(original):
        raise UnusableError("is within one pixel; give pixels, not fractions of the image")
    pixels = original[0] * original[1]
    values: dict[str, Any] = {
        "bbox/xmin": left,
        "bbox/ymin": top,
        "bbox/xmax": right,
        "bbox/ymax": bottom,
        "class/label": box.label,
        "is_crowd": int(box.is_crowd),
        "area": (right - left) * (bottom - top) * pixels,
    }
    if with_mask:
        is_in_shares = example.in_shares and isinstance(box.outline, list)
        mask = outlines.draw(box.outline, (1, 1) if is_in_shares else original, size)
        values |= {
            "mask": _encode(mask, "PNG"),
            "area": mask.histogram()[1] * pixels / (size[0] * size[1]),
        }
    if box.is_difficult:
        values["area"] = _AREA_NOT_SCORED
    elif box.area:
        values["area"] = box.area
    return values


def _is_cut(box: examples.Box, size: tuple[int, int]) -> bool:
    left, top, right, bottom = box.shares(size, in_shares=False)
    whole = abs((box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]))
    return (right - left) * size[0] * (bottom - top) * size[1] < _LEAST_SHARE_INSIDE * whole


def _encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
