"""Turns examples into the features that Model Garden's decoders read."""

import collections
import dataclasses
import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np

from official_revnet.data import piece_files, readings, survey
from official_revnet.errors import InputError, UnreadableImageError, UnusableError
from official_revnet.files import fingerprints
from official_revnet.images import appearance, image_files, image_sources
from official_revnet.images.image_sources import Decoded, ImageSource, InFile
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit
from official_revnet.labels import base, boxes, examples, label_kinds, large_files, originals
from official_revnet.labels.record_values import Values
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.windows import Size
from official_revnet.tiling import grid, pieces

_MOST_THREADS, _PIXELS_FOR_THREADS = 16, 2**27
# TensorFlow decodes no larger JPEG.
_MOST_JPEG_PIXELS = (2**29 - 1) // 3
_MASKS_MEASURED = 16


class _CrowdedError(ValueError):
    """A piece has too many objects. The message lacks the image's name."""


@dataclasses.dataclass(frozen=True)
class Storage:
    """How images are turned into records.

    Attributes:
      limit: What they are scaled down to, if anything.
      is_lossless: Whether an image that is no JPEG already is stored as a PNG.
      usual_pixels: How many of one image are held. With large ones, fewer are converted at once.
      tile_size: For a detector or a segmenter in tiles. Training images are cut into pieces, and
        the others keep each object's mask as a patch. A large one stays out of its record.
      folder: That of the prepared data, if such an image is to be copied there.
      scans: Whether a large TIFF stays in its own file, for a classifier that scans.
    """

    limit: SizeLimit | None = None
    pixels: Pixels | None = None
    is_lossless: bool = False
    usual_pixels: int = 1
    tile_size: int | None = None
    folder: Path | None = None
    scans: bool = False


@dataclasses.dataclass
class Features:
    """What is written for one example, and what the census counts of it.

    Attributes:
      values: Its record. That of an image that is cut into pieces lacks the pixels.
      doubts: Why the image may have been misread.
      look: What is odd about the image, as `appearance.judge` says.
      inputs: How many the network gets to score it: its tiles, or just the image.
      pieces: If there are any, they are written in place of `values`.
      region_sides: In pixels before any scaling. Only the first few masks are measured, and none
        for tiles, which shrink nothing.
    """

    example: examples.Example
    values: Values
    labels: base.Encoded
    fingerprint: bytes
    is_shrunk: bool
    doubts: list[str]
    look: str | None = None
    inputs: int = 1
    pieces: piece_files.Pieces | None = None
    region_sides: list[float] = dataclasses.field(default_factory=list)


def convert_each(
    source: readings.Source,
    chosen: Iterable[examples.Example],
    storage: Storage,
    skip: readings.Skip,
) -> Generator[Features, None, None]:
    """Converts examples on threads, in order and only a few ahead. Reports the unusable ones."""
    fitting = max(_PIXELS_FOR_THREADS // storage.usual_pixels, 1)
    workers = min(os.cpu_count() or 1, _MOST_THREADS, fitting)
    ahead: collections.deque[tuple[object, futures.Future[Features]]] = collections.deque()
    stopping = threading.Event()

    def finished(keep_ahead: int) -> Iterator[Features]:
        while len(ahead) > keep_ahead:
            image, job = ahead.popleft()
            try:
                ready = job.result()
            except (UnusableError, UnreadableImageError) as error:
                skip(image, str(error))
                continue
            except _CrowdedError as error:
                raise InputError(f"{image} {error}") from error
            for reason in ready.labels.dropped:
                skip(image, reason)
            yield ready

    def go_on() -> None:
        if stopping.is_set():  # A large image would otherwise keep Ctrl-C waiting for minutes.
            raise futures.CancelledError

    with futures.ThreadPoolExecutor(workers) as pool:
        try:
            for identifier, example in enumerate(chosen, 1):
                job = pool.submit(_convert, source, example, identifier, storage, go_on)
                ahead.append((example.image, job))
                yield from finished(min(4 * workers, fitting))
            yield from finished(0)
        finally:
            stopping.set()


def _convert(
    source: readings.Source,
    example: examples.Example,
    identifier: int,
    storage: Storage,
    go_on: Callable[[], None],
) -> Features:
    go_on()
    kind, doubts = label_kinds.BY_TASK[source.task], list[str]()
    if example.mask and source.read_mask:
        regions = source.read_mask(example.mask)
        example = dataclasses.replace(example, regions=regions, size=lazy_arrays.size_of(regions))
    image = image_sources.open_source(example.image, storage.pixels, doubts.append, example.size)
    is_original = storage.scans and isinstance(image, InFile) and windows.is_large(image.size)
    size = image.size if storage.tile_size or is_original else image.check_within(storage.limit)
    part = windows.from_shares(example.part, size) if example.part else None
    labels = kind.encode(example, base.Frame(image.full_size, size, bool(storage.tile_size), part))
    if part:
        image = (
            image.cropped(part)
            if size == image.size
            else Decoded(image.read_scaled(size)).cropped(part)
        )
        size = image.size
    header: Values = {
        "image/format": [b"png" if _is_for_png(image, size, example, storage) else b"jpeg"],
        "image/filename": [examples.clean_name(example.name).encode()],
        "image/source_id": [b"%d" % identifier],
    }
    values, is_png = header | _sides(size) | labels.values, header["image/format"] == [b"png"]
    features = Features(
        example, values, labels, fingerprint_of(example), size != image.size, doubts
    )
    if isinstance(example.image, Path):
        features.look = appearance.judge(image)
    if example.regions is not None and identifier <= _MASKS_MEASURED and not storage.tile_size:
        scale = max(image.size) / max(image.full_size)
        features.region_sides = [scale * x for x in survey.measure_regions(example.regions)]
    if storage.tile_size:
        features.inputs = len(grid.Grid(size, (storage.tile_size,) * 2).windows)
    if storage.tile_size and example.split == "train":
        cut = _cut(image, kind, kind.decode(values, size), storage.tile_size, is_png, go_on)
        features.pieces = piece_files.Pieces((header | x for x in cut), identifier, storage.folder)
    elif storage.tile_size and windows.is_large(size):
        values[large_files.IMAGE] = [image]
        if storage.folder:
            features.values = large_files.store(values, storage.folder, go_on)
    elif is_original and storage.folder:
        values[originals.FINGERPRINT] = [features.fingerprint.hex().encode()]
    elif is_original:
        values[large_files.IMAGE] = [image]
    elif image.plain_jpeg and size == image.size and not is_png:
        values["image/encoded"] = [image.plain_jpeg.read_bytes()]
    else:
        pixels = image.read() if size == image.size else image.read_scaled(size)
        values["image/encoded"] = [image_files.encode(pixels, is_png)]
    return features


def fingerprint_of(example: examples.Example) -> bytes:
    """A strip that is held out has one of its own, since the rest of its file is learnt."""
    own = fingerprints.of_image(example.image, example.name)
    is_strip = example.part and example.split != "train"
    return fingerprints.of_image(np.array(example.part), own.hex()) if is_strip else own


def _is_for_png(
    image: ImageSource, size: Size, example: examples.Example, storage: Storage
) -> bool:
    if storage.tile_size and example.split == "train":
        return image.is_lossless
    suits_jpeg = max(size) <= image_files.LONGEST_JPEG_SIDE and math.prod(size) <= _MOST_JPEG_PIXELS
    return not suits_jpeg or (storage.is_lossless and not image.plain_jpeg)


def _cut(
    image: ImageSource,
    kind: base.LabelKind,
    truth: Any,
    tile_size: int,
    is_png: bool,
    go_on: Callable[[], None],
) -> Iterator[Values]:
    for window, pixels in pieces.cut(image, tile_size):
        go_on()
        labels = kind.cut(truth, window)
        if len(labels.get(boxes.LABELS, ())) > examples.MAX_OBJECTS:
            raise _CrowdedError(
                f"has more than the limit of {examples.MAX_OBJECTS:,} objects in one piece. Lower "
                "--tile_size."
            )
        yield {
            "image/encoded": [image_files.encode(pixels, is_png)],
            **_sides(pixels.size),
            **labels,
        }


def _sides(size: Size) -> Values:
    return {"image/width": [size[0]], "image/height": [size[1]]}
