"""Reads a model's outputs in terms of the original image."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.garden.tasks import kinds
from official_revnet.serving import interface
from official_revnet.serving.predictors import Outputs


@dataclasses.dataclass(frozen=True)
class Finding:
    """A class, an object or a region that a model found in an image.

    Attributes:
      score: A probability, or for a segmenter the share of the image.
      box: Left, top, right and bottom in pixels.
      mask: Covers the box if there is one, and otherwise the image.
    """

    label: int
    name: str
    score: float
    box: tuple[float, ...] | None = None
    mask: Image.Image | None = None

    def as_json(self) -> dict[str, Any]:
        box = {"box": [round(each, 1) for each in self.box]} if self.box else {}
        return {"label": self.label, "name": self.name, "score": round(self.score, 6), **box}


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
        found = [each for each in _objects(outputs, facts, size) if each.score >= threshold]
    else:
        found = _regions(outputs, facts, size)
    return sorted(found, key=lambda finding: -finding.score)


def _objects(outputs: Outputs, facts: interface.Interface, size: tuple[int, int]) -> list[Finding]:
    if "detection_boxes" not in outputs:
        raise InputError("This detector gives raw boxes. Set its detection_generator.apply_nms.")
    limits = np.tile(size[::-1], 2)
    scale = limits if facts.normalized_boxes else 1 / np.tile(outputs["image_info"][2], 2)
    # Masks are predicted for a larger box, if the model has one.
    boxes = outputs.get("detection_outer_boxes", outputs["detection_boxes"]) * scale
    found = []
    for index in range(int(outputs["num_detections"])):
        top, left, bottom, right = np.clip(boxes[index], 0, limits).tolist()
        label, score = int(outputs["detection_classes"][index]), outputs["detection_scores"][index]
        mask = None
        if "detection_masks" in outputs:
            extent = (max(round(right - left), 1), max(round(bottom - top), 1))
            odds = Image.fromarray(outputs["detection_masks"][index])
            mask = Image.fromarray(np.asarray(odds.resize(extent, Image.Resampling.BILINEAR)) > 0.5)
        if label and right > left and bottom > top:
            box = (left, top, right, bottom)
            found.append(Finding(label, facts.class_names[label], float(score), box, mask))
    return found


def _regions(outputs: Outputs, facts: interface.Interface, size: tuple[int, int]) -> list[Finding]:
    labels = Image.fromarray(outputs["logits"].argmax(-1).astype(np.int32))
    if facts.keeps_aspect and not facts.rescaled_logits:  # Cuts off the padding.
        height, width = np.round(outputs["image_info"][2] * size[::-1]).tolist()
        labels = labels.crop((0, 0, width, height))
    pixels = np.asarray(labels.resize(size, Image.Resampling.NEAREST))
    masks = {label: pixels == label for label in np.unique(pixels).tolist()}
    return [
        Finding(label, facts.class_names[label], float(mask.mean()), mask=Image.fromarray(mask))
        for label, mask in masks.items()
    ]
