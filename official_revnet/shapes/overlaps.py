"""Finds which of many objects overlap, without a table of each against every other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

_COMPARED_AT_ONCE = 256


def find_pairs(
    found: Sequence[Any], true: Sequence[Any], crowds: Sequence[bool], least: float
) -> list[dict[int, float]]:
    """Returns, for each of `found`, its IoU with each of `true` for which that is `least` or more.

    Both sides are COCO's boxes, or both are its run-length masks. Against one of the `crowds`, the
    IoU is the share that lies inside the crowd.
    """
    pairs: list[dict[int, float]] = [{} for _ in found]
    if not found or not true:
        return pairs
    own, theirs = _corners(found), _corners(true)
    from_the_top = np.argsort(own[:, 1])
    for start in range(0, len(found), _COMPARED_AT_ONCE):
        rows = from_the_top[start : start + _COMPARED_AT_ONCE].tolist()
        first, last = own[rows, :2].min(0), own[rows, 2:].max(0)
        near = np.flatnonzero(((theirs[:, :2] <= last) & (theirs[:, 2:] >= first)).all(1)).tolist()
        if near:
            sides = [found[x] for x in rows], [true[x] for x in near], [crowds[x] for x in near]
            table = coco_masks.iou(*sides)
            for row, column in np.argwhere(table >= least).tolist():
                pairs[rows[row]][near[column]] = float(table[row, column])
    return pairs


def _corners(shapes: Sequence[Any]) -> np.ndarray:
    are_masks = isinstance(shapes[0], dict)
    boxes = np.array([*map(coco_masks.toBbox, shapes)] if are_masks else shapes, np.float64)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
