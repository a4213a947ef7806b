"""Reads a detector's outputs for one image as objects in that image's pixels."""

from collections.abc import Mapping

import numpy as np

from official_revnet.errors import InputError
from official_revnet.shapes import patches
from official_revnet.shapes.objects import Detection, Detections


def read(
    outputs: Mapping[str, np.ndarray],
    size: tuple[int, int],
    normalized: bool = False,
) -> Detections:
    """Returns the boxes, clipped to the image.

    Args:
      outputs: Model Garden's, with `image_info` and without the batch's dimension.
      size: The image's width and height.
      normalized: Whether the boxes are shares of the image, not pixels of the network's input.
    """
    if "detection_boxes" not in outputs:
        raise InputError("This detector gives raw boxes. Set its detection_generator.apply_nms.")
    limits = np.tile(size[::-1], 2)
    scale = limits if normalized else 1 / np.tile(outputs["image_info"][2], 2)
    boxes = np.clip(outputs["detection_boxes"] * scale, 0, limits)
    # Masks are predicted for a larger box, if the model has one.
    frames = outputs.get("detection_outer_boxes", outputs["detection_boxes"]) * scale
    masks, found = outputs.get("detection_masks"), []
    for index in range(int(outputs["num_detections"])):
        top, left, bottom, right = boxes[index].tolist()
        label, score = int(outputs["detection_classes"][index]), outputs["detection_scores"][index]
        if label and right > left and bottom > top:
            mask = None if masks is None else _paste(masks[index], frames[index], size)
            found.append(Detection(label, float(score), (left, top, right, bottom), mask))
    found.sort(key=lambda each: -each.score)
    return Detections(found, len(outputs["detection_scores"]), masks is not None)


def _paste(odds: np.ndarray, frame: np.ndarray, size: tuple[int, int]) -> patches.Patch:
    """Enlarges a box's small mask as Model Garden's evaluation does, but only around the box."""
    from official.vision.ops import mask_ops  # It loads TensorFlow.

    top, left, bottom, right = frame
    margin = max(right - left, bottom - top) / min(odds.shape) + 2  # It adds a border to the mask.
    x, y = (max(int(side - margin), 0) for side in (left, top))
    width, height = int(right + margin) - x, int(bottom + margin) - y
    box = np.array([[left - x, top - y, right - left, bottom - top]])
    around = mask_ops.paste_instance_masks(odds[None], box, height, width)[0]
    return patches.trimmed(around).moved(x, y, size)
