"""Reads the features of one record back, as an image with its labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from official_revnet.data import drawing
from official_revnet.data.drawing import Mark
from official_revnet.files import record_labels
from official_revnet.files.record_labels import Object, Values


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
        return drawing.mark_regions(self.regions, class_names)


def decode_record(values: Values) -> Annotated:
    import tensorflow as tf  # Its pixels are those that training sees. Pillow's differ a little.

    image = Image.fromarray(np.asarray(tf.io.decode_image(values["image/encoded"][0], channels=3)))
    return Annotated(
        values["image/filename"][0].decode(),
        image,
        values.get("image/class/label", [None])[0],
        record_labels.read_objects(values, image.size),
        record_labels.read_regions(values),
        values.get("image/area_scale", [1.0])[0],
    )
