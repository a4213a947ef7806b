"""Reads the features of one record back, as an image with its labels."""

import dataclasses
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from official_revnet.data import examples, features
from official_revnet.data.drawing import Mark
from official_revnet.files import image_files


@dataclasses.dataclass(frozen=True)
class Object:
    """`box` is left, top, right and bottom in pixels. `mask` covers the whole image.

    `area` is in the pixels of the image before it was scaled down. It is negative if the object is
    not to be scored.
    """

    label: int
    box: tuple[float, ...]
    area: float
    is_crowd: bool
    mask: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Annotated:
    """An image with a class, or with objects, or with `regions`: a label for each pixel.

    `area_scale` is how many pixels of the original image each of `image` stands for.
    """

    name: str
    image: Image.Image
    label: int | None
    objects: list[Object]
    regions: np.ndarray | None
    area_scale: float = 1.0

    def marks(self, class_names: Sequence[str]) -> list[Mark]:
        """Returns its objects or regions, to be drawn."""
        if self.regions is None:
            return [Mark(o.label, class_names[o.label], o.box, o.mask) for o in self.objects]
        labels = set(np.unique(self.regions).tolist()) - {examples.IGNORED_PIXEL}
        return [Mark(label, class_names[label], mask=self.regions == label) for label in labels]


def decode_record(values: features.Values) -> Annotated:
    import tensorflow as tf  # Its pixels are those that training sees. Pillow's differ a little.

    image = Image.fromarray(np.asarray(tf.io.decode_image(values["image/encoded"][0], channels=3)))

    def per_object(name: str) -> list:
        return values.get(f"image/object/{name}", [])

    shares = [per_object(f"bbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    boxes = map(tuple, (np.transpose(shares) * np.tile(image.size, 2)).tolist())
    labels, crowds = per_object("class/label"), map(bool, per_object("is_crowd"))
    masks: list = [np.asarray(_decode(each)) > 0 for each in per_object("mask")]
    objects = map(Object, labels, boxes, per_object("area"), crowds, masks or [None] * len(labels))
    regions = values.get("image/segmentation/class/encoded")
    return Annotated(
        values["image/filename"][0].decode(),
        image,
        values.get("image/class/label", [None])[0],
        list(objects),
        np.asarray(_decode(regions[0])) if regions else None,
        values.get("image/area_scale", [1.0])[0],
    )


def _decode(data: bytes) -> Image.Image:
    return image_files.open_header(io.BytesIO(data))
