"""Turns one example into the features that Model Garden's decoders read."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from official_revnet.data import examples
from official_revnet.files import image_files

_SMALL_IMAGE_PIXELS = 64 * 64


class UnusableError(ValueError):
    """An example must be left out. The message says why."""


@dataclasses.dataclass
class Features:
    """What is written for one example, and what the census counts of it.

    Attributes:
      values: By feature name, a list of bytes, whole numbers or floats.
      box_sides: Of each box, the side of a square as large, as a share of the image's longer side.
      dropped: Why each box that was left out was.
    """

    values: dict[str, list[Any]]
    size: tuple[int, int]
    labels: list[int] = dataclasses.field(default_factory=list)
    box_sides: list[float] = dataclasses.field(default_factory=list)
    dropped: list[str] = dataclasses.field(default_factory=list)


def of(source: examples.Source, example: examples.Example, identifier: int) -> Features:
    mask = _read_mask(example.mask, source.colours) if example.mask else None
    jpeg, size = _read_image(example.image, mask.size if mask else example.size)
    values: dict[str, list[Any]] = {
        "image/encoded": [jpeg],
        "image/format": [b"jpeg"],
        "image/filename": [examples.clean_name(example.name).encode()],
        "image/source_id": [b"%d" % identifier],
        "image/width": [size[0]],
        "image/height": [size[1]],
    }
    if example.label is not None:
        return Features({**values, "image/class/label": [example.label]}, size, [example.label])
    if mask:
        values["image/segmentation/class/encoded"] = [_encode(mask, "PNG")]
        labels = np.flatnonzero(mask.histogram()[: examples.IGNORED_PIXEL]).tolist()
        return Features(values, size, labels)
    features = Features(values, size)
    for box in example.boxes:
        try:
            _add_box(features, box, with_mask=source.task == examples.INSTANCE_SEGMENTATION)
        except UnusableError as error:
            corners = ", ".join(f"{each:g}" for each in box.corners)
            features.dropped.append(f"the box ({corners}) {error}")
    return features


def _read_image(
    file: Path | np.ndarray, labelled_size: tuple[int, int] | None
) -> tuple[bytes, tuple[int, int]]:
    try:
        stored = image_files.load(file) if isinstance(file, Path) else Image.fromarray(file)
        image = image_files.upright(stored)
        if labelled_size not in (None, image.size):
            image = stored  # Some labelling tools show a photo without turning it.
        rgb = image_files.to_rgb(image)
    except image_files.UnreadableImageError as error:
        raise UnusableError(str(error)) from error
    if labelled_size not in (None, image.size):
        sizes = ("x".join(map(str, each)) for each in (image.size, labelled_size or ()))
        raise UnusableError("is {}, but its annotation is for {} pixels".format(*sizes))
    if isinstance(file, Path) and image.format == "JPEG" and image.mode in ("RGB", "L"):
        # An EXIF orientation left in it is harmless: TensorFlow ignores that.
        return file.read_bytes(), image.size
    quality = 100 if image.width * image.height <= _SMALL_IMAGE_PIXELS else 95
    return _encode(rgb, "JPEG", quality=quality, subsampling=0), image.size


def _read_mask(path: Path, colours: dict[tuple[int, ...], int]) -> Image.Image:
    try:
        image = image_files.load(path)
    except image_files.UnreadableImageError as error:
        raise UnusableError(f"its mask {path}: {error}") from error
    if image.format == "JPEG":
        raise UnusableError(f"its mask {path} is a JPEG, which blurs labels; use PNG")
    if len(image.getbands()) == 1:
        labels = np.asarray(image)
        if labels.max() > examples.IGNORED_PIXEL:
            raise UnusableError(f"its mask {path} has the label {labels.max()}; the limit is 255")
        return Image.fromarray(labels.astype(np.uint8))
    pixels = np.asarray(image.convert("RGB"))
    labels = np.zeros(pixels.shape[:2], np.uint8)
    used = image.convert("RGB").getcolors(len(colours)) or [(0, "too many colours")]
    for _, colour in used:
        if colour not in colours:
            raise UnusableError(f"its mask {path} has {colour}; list its colours in labelmap.txt")
        labels[(pixels == colour).all(-1)] = colours[colour]
    return Image.fromarray(labels)


def _add_box(features: Features, box: examples.Box, with_mask: bool) -> None:
    width, height = features.size
    left, top, right, bottom = np.clip(np.divide(box.corners, features.size * 2), 0, 1).tolist()
    if right <= left or bottom <= top:
        raise UnusableError("has no area inside the image")
    area = (right - left) * width * (bottom - top) * height
    if max(box.corners) <= 1 < min(features.size):
        raise UnusableError("is within one pixel; give pixels, not fractions of the image")
    values: dict[str, Any] = {
        "bbox/xmin": left,
        "bbox/ymin": top,
        "bbox/xmax": right,
        "bbox/ymax": bottom,
        "class/label": box.label,
        "is_crowd": int(box.is_crowd),
        "area": area,
    }
    if with_mask:
        mask = _draw_outline(box.outline, width, height)
        values |= {"mask": _encode(Image.fromarray(mask), "PNG"), "area": float(mask.sum())}
    for name, value in values.items():
        features.values.setdefault(f"image/object/{name}", []).append(value)
    features.labels.append(box.label)
    features.box_sides.append(area**0.5 / max(features.size))


def _draw_outline(outline: Any, width: int, height: int) -> np.ndarray:
    """Checks first what pycocotools would take on trust."""
    try:
        if isinstance(outline, list):
            polygons = [np.float64(each) for each in outline if len(each) >= 6]
            if any(np.size(each) % 2 or not np.isfinite(each).all() for each in polygons):
                raise ValueError("a polygon is not pairs of numbers")
            reach = 2 * max(width, height)
            inside = [np.clip(each, -reach, reach).tolist() for each in polygons]
            runs = coco_masks.merge(coco_masks.frPyObjects(inside, height, width))
        elif list(outline["size"]) != [height, width]:
            raise ValueError(f"it is for {outline['size']}, not {[height, width]} pixels")
        elif isinstance(counts := outline["counts"], list):
            if sum(counts) != width * height or min(counts) < 0:
                raise ValueError("its runs do not add up to the image")
            runs = coco_masks.frPyObjects(outline, height, width)
        else:
            runs = outline
        mask = coco_masks.decode(runs)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise UnusableError(f"has a segmentation that cannot be drawn ({error})") from error
    if not mask.any():
        raise UnusableError("has a segmentation of no area")
    return np.ascontiguousarray(mask)


def _encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
