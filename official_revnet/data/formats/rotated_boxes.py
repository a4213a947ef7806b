"""Turns rotated boxes into the upright ones that the detectors learn."""

import math
from collections.abc import Sequence

import numpy as np

NOTE = "Some boxes are rotated. Each is learnt and scored as the upright box around it."
# In shares of a shape's extent.
_SLACK = 0.05
_LEAST_SHARE_OF_BOXES = 0.8


def around_points(values: Sequence[float]) -> tuple[float, ...]:
    """Takes the x and y of each point in turn, and returns left, top, right and bottom."""
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_turned(corners: tuple[float, ...], degrees: float) -> tuple[float, ...]:
    """Takes a box that is to be turned about its centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cosine, sine = (abs(each(math.radians(degrees))) for each in (math.cos, math.sin))
    width, height = abs(right - left) / 2, abs(bottom - top) / 2
    across, down = width * cosine + height * sine, width * sine + height * cosine
    x, y = (left + right) / 2, (top + bottom) / 2
    return x - across, y - down, x + across, y + down


def are_rotated_boxes(polygons: Sequence[Sequence[float]]) -> bool:
    """Says whether all have four corners, most have parallel sides, and some are not upright."""
    if any(len(each) != 8 for each in polygons):
        return False
    points = np.reshape(polygons, [-1, 4, 2])
    slack = _SLACK * np.ptp(points, axis=1).max(1)
    skews = abs(points[:, ::2].sum(1) - points[:, 1::2].sum(1)).max(1)
    slants = abs(points[:, 1] - points[:, 0]).min(1)
    return bool(np.mean(skews <= slack) >= _LEAST_SHARE_OF_BOXES and (slants > slack / 5).any())
