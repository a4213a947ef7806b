"""Lists the kinds of label, and finds that of a task, a model or a record."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from official_revnet.images import image_sources
from official_revnet.labels import (
    base,
    boxes,
    class_maps,
    classes,
    instance_masks,
    large_files,
    several_classes,
)
from official_revnet.labels.interface import Interface
from official_revnet.labels.record_values import Values

CLASSES, CLASS_MAPS = classes.Classes(), class_maps.ClassMaps()
BOXES, INSTANCE_MASKS = boxes.Boxes(), instance_masks.InstanceMasks()
SEVERAL_CLASSES = several_classes.SeveralClasses()
# Where several fit a model or a record, the first is taken.
KINDS: tuple[base.LabelKind, ...] = (SEVERAL_CLASSES, CLASSES, CLASS_MAPS, BOXES, INSTANCE_MASKS)
BY_TASK = {kind.task: kind for kind in KINDS}


class Annotated(NamedTuple):
    """An image with its label."""

    name: str
    image: image_sources.ImageSource
    kind: base.LabelKind
    truth: Any


def of_model(interface: Interface) -> base.LabelKind:
    fitting = (kind for kind in KINDS if (kind is SEVERAL_CLASSES) == interface.has_several_labels)
    return next(kind for kind in fitting if kind.model == interface.kind)


def decode_image(values: Values, key: str = "image/encoded") -> image_sources.ImageSource:
    """Takes values whose `large_files` are open."""
    import tensorflow as tf  # Its pixels are those that training sees. Pillow's differ a little.

    if large_files.IMAGE in values:
        return values[large_files.IMAGE][0]
    pixels = tf.io.decode_image(values[key][0], channels=3, expand_animations=False)
    return image_sources.Decoded(Image.fromarray(np.asarray(pixels)))


def decode_record(values: Values) -> Annotated:
    image = decode_image(values)
    kind = next(kind for kind in KINDS if kind.is_in(values))
    name = values["image/filename"][0].decode()
    return Annotated(name, image, kind, kind.decode(values, image.size))
