"""Reads a model's outputs in terms of the original image."""

import dataclasses
from typing import Any

import numpy as np
from official.vision.ops import mask_ops
from PIL import Image
from pycocotools import mask as coco_masks

from official_revnet.data.drawing import Mark
from official_revnet.errors import InputError
from official_revnet.garden.tasks import kinds
from official_revnet.serving import interface
from official_revnet.serving.predictors import Outputs


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """A class, an object or a region that a model found in an image.

    Attributes:
      score: A probability, or for a segmenter the share of the image.
      box: Left, top, right and bottom in pixels.
      mask: Booleans, of the image's height and width.
    """

    label: int
    name: str
    score: float
    box: tuple[float, ...] | None = None
    mask: np.ndarray | None = dataclasses.field(default=None, repr=False)


def as_json(finding: Finding) -> dict[str, Any]:
    """A mask becomes COCO's compressed run-length encoding."""
    fields = {"label": finding.label, "name": finding.name, "score": round(finding.score, 6)}
    if finding.box:
        fields["box"] = [round(each, 1) for each in finding.box]
    if finding.mask is not None:
        runs = coco_masks.encode(np.asfortranarray(finding.mask, np.uint8))
        fields["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    return fields


def mark(finding: Finding) -> Mark:
    text = f"{finding.name} {finding.score:.2f}" if finding.box else finding.name
    return Mark(finding.label, text, finding.box, finding.mask)


def read(
    outputs: Outputs,
    facts: interface.Interface,
    size: tuple[int, int],
    top_k: int,
    threshold: float,
) -> list[Finding]:
    """The best first. `top_k` limits classes, and `threshold` detections."""
    if facts.kind == kinds.CLASSIFIER:
        scores = outputs["probs"]
        best = np.argsort(-scores, kind="stable")[:top_k].tolist()
        return [Finding(label, facts.class_names[label], float(scores[label])) for label in best]
    if facts.kind == kinds.DETECTOR:
        found = _objects(outputs, facts, size, threshold)
    else:
        found = _regions(outputs, facts, size)
    return sorted(found, key=lambda finding: -finding.score)


def labels_of_pixels(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int]
) -> np.ndarray:
    """A segmenter's labels at its own resolution, without the padding."""
    labels = outputs["logits"].argmax(-1)
    if facts.keeps_aspect and not facts.rescaled_logits:
        height, width = np.round(outputs["image_info"][2] * size[::-1]).astype(int)
        return labels[:height, :width]
    return labels


def _objects(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int], threshold: float
) -> list[Finding]:
    if "detection_boxes" not in outputs:
        raise InputError("This detector gives raw boxes. Set its detection_generator.apply_nms.")
    limits = np.tile(size[::-1], 2)
    scale = limits if facts.normalized_boxes else 1 / np.tile(outputs["image_info"][2], 2)
    boxes = np.clip(outputs["detection_boxes"] * scale, 0, limits)
    # Masks are predicted for a larger box, if the model has one.
    frames = outputs.get("detection_outer_boxes", outputs["detection_boxes"]) * scale
    found = []
    for index in range(int(outputs["num_detections"])):
        top, left, bottom, right = boxes[index].tolist()
        label, score = int(outputs["detection_classes"][index]), outputs["detection_scores"][index]
        if label and right > left and bottom > top and score >= threshold:
            masks = outputs.get("detection_masks")
            mask = None if masks is None else _pasted(masks[index], frames[index], size)
            box = (left, top, right, bottom)
            found.append(Finding(label, facts.class_names[label], float(score), box, mask))
    return found


def _pasted(odds: np.ndarray, frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Lays a box's small mask over the whole image, as Model Garden's evaluation does."""
    top, left, bottom, right = frame
    box = np.array([[left, top, right - left, bottom - top]])
    return mask_ops.paste_instance_masks(odds[None], box, *size[::-1])[0].astype(bool)


def _regions(outputs: Outputs, facts: interface.Interface, size: tuple[int, int]) -> list[Finding]:
    labels = Image.fromarray(labels_of_pixels(outputs, facts, size).astype(np.int32))
    pixels = np.asarray(labels.resize(size, Image.Resampling.NEAREST))
    masks = {label: pixels == label for label in np.unique(pixels).tolist()}
    return [
        Finding(label, facts.class_names[label], float(mask.mean()), mask=mask)
        for label, mask in masks.items()
    ]
