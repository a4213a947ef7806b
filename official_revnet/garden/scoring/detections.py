"""Reads a detector's outputs for one image as objects in that image's pixels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from official.vision.ops import mask_ops


class Detection(NamedTuple):
    """`box` is left, top, right and bottom in pixels. `mask` covers the whole image."""

    label: int
    score: float
    box: tuple[float, ...]
    mask: np.ndarray | None = None


def read(
    outputs: Mapping[str, np.ndarray],
    size: tuple[int, int],
    threshold: float = 0.0,
    normalized: bool = False,
) -> list[Detection]:
    """Returns the boxes of at least `threshold`, clipped to the image, the best first.

    Args:
      outputs: Model Garden's, with `image_info` and without the batch's dimension.
      size: The image's width and height.
      normalized: Whether the boxes are shares of the image, not pixels of the network's input.
    """
    limits = np.tile(size[::-1], 2)
    scale = limits if normalized else 1 / np.tile(outputs["image_info"][2], 2)
    boxes = np.clip(outputs["detection_boxes"] * scale, 0, limits)
    # Masks are predicted for a larger box, if the model has one.
    frames = outputs.get("detection_outer_boxes", outputs["detection_boxes"]) * scale
    masks, found = outputs.get("detection_masks"), []
    for index in range(int(outputs["num_detections"])):
        top, left, bottom, right = boxes[index].tolist()
        label, score = int(outputs["detection_classes"][index]), outputs["detection_scores"][index]
        if label and right > left and bottom > top and score >= threshold:
            mask = None if masks is None else _paste(masks[index], frames[index], size)
            found.append(Detection(label, float(score), (left, top, right, bottom), mask))
    return sorted(found, key=lambda each: -each.score)


def _paste(odds: np.ndarray, frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Lays a box's small mask over the whole image, as Model Garden's evaluation does."""
    top, left, bottom, right = frame
    box = np.array([[left, top, right - left, bottom - top]])
    return mask_ops.paste_instance_masks(odds[None], box, *size[::-1])[0].astype(bool)
