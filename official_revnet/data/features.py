"""Turns examples into the features that Model Garden's decoders read."""

import collections
import dataclasses
import math
import os
import random
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path

from official_revnet.data import readings, survey
from official_revnet.errors import UnreadableImageError, UnusableError
from official_revnet.files import fingerprints
from official_revnet.images import appearance, image_files, image_sources
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit
from official_revnet.labels import base, examples, label_kinds
from official_revnet.labels.record_values import Values
from official_revnet.tiling import pieces

_MOST_THREADS, _PIXELS_FOR_THREADS = 16, 2**27
# TensorFlow decodes no larger JPEG.
_MOST_JPEG_PIXELS = (2**29 - 1) // 3
_MASKS_MEASURED = 16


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
      values: Its record. That of an image that is cut into pieces lacks the pixels.
      doubts: Why the image may have been misread.
      look: What is odd about the image, as `appearance.judge` says.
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
    pieces: list[Values] = dataclasses.field(default_factory=list)
    region_sides: list[float] = dataclasses.field(default_factory=list)


def convert_each(
    source: readings.Source,
    chosen: Iterable[examples.Example],
    storage: Storage,
    skip: readings.Skip,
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
            except (UnusableError, UnreadableImageError) as error:
                skip(image, str(error))
                continue
            for reason in ready.labels.dropped:
                skip(image, reason)
            yield ready

    with futures.ThreadPoolExecutor(workers) as pool:
        for identifier, example in enumerate(chosen, 1):
            job = pool.submit(_convert, source, example, identifier, storage)
            ahead.append((example.image, job))
            yield from finished(min(4 * workers, fitting))
        yield from finished(0)


def _convert(
    source: readings.Source, example: examples.Example, identifier: int, storage: Storage
) -> Features:
    kind, doubts = label_kinds.BY_TASK[source.task], list[str]()
    if example.mask and source.read_mask:
        regions = source.read_mask(example.mask)
        example = dataclasses.replace(example, regions=regions, size=regions.shape[1::-1])
    image = image_sources.open_source(example.image, storage.pixels, doubts.append, example.size)
    size = storage.limit.size_for(image.size) if storage.limit else image.size
    labels = kind.encode(example, base.Frame(image.size, size, bool(storage.tile_size)))
    suits_jpeg = max(size) <= image_files.LONGEST_JPEG_SIDE and math.prod(size) <= _MOST_JPEG_PIXELS
    is_png = not suits_jpeg or (storage.is_lossless and not image.plain_jpeg)
    header: Values = {
        "image/format": [b"png" if is_png else b"jpeg"],
        "image/filename": [examples.clean_name(example.name).encode()],
        "image/source_id": [b"%d" % identifier],
    }
    values = header | _sides(size) | labels.values
    fingerprint = fingerprints.of_image(example.image, example.name)
    features = Features(example, values, labels, fingerprint, size != image.size, doubts)
    if isinstance(example.image, Path):
        features.look = appearance.judge(image)
    if example.regions is not None and identifier <= _MASKS_MEASURED and not storage.tile_size:
        features.region_sides = survey.measure_regions(example.regions)
    if storage.tile_size and example.split == "train":
        truth = kind.decode(values, size)
        for window, pixels in pieces.cut(image, storage.tile_size):
            own = {"image/encoded": [image_files.encode(pixels, is_png)], **_sides(pixels.size)}
            features.pieces.append(header | own | kind.cut(truth, window))
        random.Random(identifier).shuffle(features.pieces)
    elif image.plain_jpeg and size == image.size and not is_png:
        values["image/encoded"] = [image.plain_jpeg.read_bytes()]
    else:
        values["image/encoded"] = [image_files.encode(image.read_within(storage.limit), is_png)]
    return features


def _sides(size: image_sources.Size) -> Values:
    return {"image/width": [size[0]], "image/height": [size[1]]}
