"""The objects in an image: those that are labelled, and those that a detector has found."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from official_revnet.shapes import patches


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


class Detection(NamedTuple):
    """`box` is left, top, right and bottom in pixels."""

    label: int
    score: float
    box: tuple[float, ...]
    mask: patches.Patch | None = None


class Detections(NamedTuple):
    """What a detector found in one image.

    Attributes:
      found: The best first.
      limit: The most boxes that it could have given.
      has_masks: Whether it gives masks.
    """

    found: list[Detection]
    limit: int
    has_masks: bool


@dataclasses.dataclass(frozen=True)
class Scene:
    """The labelled objects of one image, which has `size`.

    Attributes:
      area_scale: How many pixels of the original image each pixel of this one stands for.
    """

    objects: list[Object]
    size: tuple[int, int]
    area_scale: float = 1.0

    @functools.cached_property
    def boxes(self) -> np.ndarray:
        return np.reshape([each.box for each in self.objects], [-1, 4])
