"""Reads the labels in a record of prepared data, without decoding its image."""

import dataclasses
import io
from typing import Any

import numpy as np

from official_revnet.files import image_files, patches

# By feature name, a list of bytes, whole numbers or floats.
Values = dict[str, list[Any]]
REGIONS = "image/segmentation/class/encoded"


@dataclasses.dataclass(frozen=True)
class Object:
    """One labelled object.

    Attributes:
      box: Left, top, right and bottom in pixels.
      area: In the pixels of the image before it was scaled down. It is negative if the object is
        not to be scored.
    """

    label: int
    box: tuple[float, ...]
    area: float
    is_crowd: bool
    mask: patches.Patch | None


def parse(record: bytes) -> Values:
    import tensorflow as tf  # `prepare` refuses bad input before it loads this.

    features = tf.train.Example.FromString(record).features.feature.items()
    kinds = ((name, x, x.WhichOneof("kind")) for name, x in features)
    return {name: list(getattr(x, kind).value) for name, x, kind in kinds if kind}


def read_objects(values: Values, size: tuple[int, int]) -> list[Object]:
    """Returns the objects of an image of this width and height.

    A mask is a PNG of the whole image, as Model Garden stores it, or of a `patch` at a given place.
    """

    def column(name: str) -> list[Any]:
        return values.get(f"image/object/{name}", [])

    shares = [column(f"bbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    boxes = np.transpose(shares) * np.tile(size, 2)
    areas = column("area") or np.prod(boxes[:, 2:] - boxes[:, :2], -1).tolist()
    crowds = map(bool, column("is_crowd") or [0] * len(boxes))
    places = zip(column("patch/encoded"), column("patch/left"), column("patch/top"), strict=True)
    masks: list[Any] = [patches.trimmed(_decode(png), x, y, size) for png, x, y in places]
    masks += [patches.trimmed(_decode(png)) for png in column("mask")]
    masks = masks or [None] * len(boxes)
    return [*map(Object, column("class/label"), map(tuple, boxes.tolist()), areas, crowds, masks)]


def read_regions(values: Values) -> np.ndarray | None:
    """Returns the label of each pixel, if the record has those."""
    return _decode(values[REGIONS][0]) if REGIONS in values else None


def _decode(png: bytes) -> np.ndarray:
    return np.asarray(image_files.open_header(io.BytesIO(png)))
