"""Reads a model's outputs in terms of the original image."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.data.drawing import Mark
from official_revnet.errors import InputError
from official_revnet.garden.scoring import coco_scores, detections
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
    """Returns a finding as `--json` prints it, with any mask in COCO's run-length encoding."""
    fields = {"label": finding.label, "name": finding.name, "score": round(finding.score, 6)}
    if finding.box:
        fields["box"] = [round(each, 1) for each in finding.box]
    if finding.mask is not None:
        runs = coco_scores.encode_mask(finding.mask)
        fields["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    return fields


def mark(finding: Finding) -> Mark:
    """Returns what to draw for a finding."""
    text = f"{finding.name} {finding.score:.2f}" if finding.box else finding.name
    return Mark(finding.label, text, finding.box, finding.mask)


def read(
    outputs: Outputs,
    facts: interface.Interface,
    size: tuple[int, int],
    top_k: int,
    threshold: float,
) -> list[Finding]:
    """Returns one image's findings, the best first. `top_k` limits classes, `threshold` boxes."""
    if facts.kind == kinds.CLASSIFIER:
        scores = outputs["probs"]
        best = np.argsort(-scores, kind="stable")[:top_k].tolist()
        return [Finding(label, facts.class_names[label], float(scores[label])) for label in best]
    if facts.kind == kinds.DETECTOR:
        return [
            name_detection(each, facts) for each in read_detections(outputs, facts, size, threshold)
        ]
    return sorted(_regions(outputs, facts, size), key=lambda finding: -finding.score)


def labels_of_pixels(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int]
) -> np.ndarray:
    """Returns a segmenter's labels at its own resolution, without the padding."""
    labels = outputs["logits"].argmax(-1)
    if facts.keeps_aspect and not facts.rescaled_logits:
        height, width = np.round(outputs["image_info"][2] * size[::-1]).astype(int)
        return labels[:height, :width]
    return labels


def read_detections(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int], threshold: float
) -> list[detections.Detection]:
    """Returns a detector's boxes of at least `threshold` in one image, the best first."""
    if "detection_boxes" not in outputs:
        raise InputError("This detector gives raw boxes. Set its detection_generator.apply_nms.")
    return detections.read(outputs, size, threshold, facts.normalized_boxes)


def name_detection(found: detections.Detection, facts: interface.Interface) -> Finding:
    return Finding(found.label, facts.class_names[found.label], found.score, found.box, found.mask)


def _regions(outputs: Outputs, facts: interface.Interface, size: tuple[int, int]) -> list[Finding]:
    labels = Image.fromarray(labels_of_pixels(outputs, facts, size).astype(np.int32))
    pixels = np.asarray(labels.resize(size, Image.Resampling.NEAREST))
    masks = {label: pixels == label for label in np.unique(pixels).tolist()}
    return [
        Finding(label, facts.class_names[label], float(mask.mean()), mask=mask)
        for label, mask in masks.items()
    ]
