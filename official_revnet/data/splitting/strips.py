"""Splits one large scene in two, when there is no other image to validate on."""

import dataclasses

import numpy as np

from official_revnet.images import image_files
from official_revnet.labels.examples import Example

SHARE = 0.2


def split(scene: Example, least_side: int) -> tuple[Example, Example] | None:
    """Returns the part for training and the strip, unless that would be under `least_side` across.

    The strip lies at the end of the longer side, or at the edge where its share of the objects is
    nearest to its share of the area.
    """
    size = scene.size or image_files.upright_size(scene.file)
    if not size or SHARE * max(size) < least_side:
        return None
    boxes = np.reshape([box.shares(size, scene.in_shares) for box in scene.boxes], [-1, 4])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2

    def misfit(edge: tuple[int, bool]) -> tuple[float, int]:
        axis, is_end = edge
        inside = np.sum((1 - centres[:, axis] if is_end else centres[:, axis]) < SHARE)
        return abs(inside - SHARE * len(centres)), -size[axis]

    is_enough = [2 * side >= max(size) for side in size]
    axis, is_end = min(
        ((x, end) for x in (0, 1) for end in (True, False) if is_enough[x]), key=misfit
    )
    before, after = [0.0, 0, 1, 1], [0.0, 0, 1, 1]
    before[axis + 2] = after[axis] = 1 - SHARE if is_end else SHARE
    train, strip = (before, after) if is_end else (after, before)
    return (
        dataclasses.replace(scene, part=tuple(train)),
        dataclasses.replace(scene, split="val", part=tuple(strip)),
    )
