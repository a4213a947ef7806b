"""Reads a model's outputs in terms of the original image."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.data.drawing import Mark
from official_revnet.files import patches
from official_revnet.garden.scoring import detections
from official_revnet.garden.tasks import kinds
from official_revnet.serving import interface

# Model Garden's outputs for one image. From tiles there is only `MERGED`: the whole image's
# `Detections`, or the labels of its pixels.
Outputs = dict[str, Any]
MERGED = "merged"


class _Mask:
    """A field that is read as a whole array, even if it was given as a patch."""

    def __set__(self, finding: "Finding", mask: np.ndarray | patches.Patch | None) -> None:
        vars(finding)["mask"] = mask

    def __get__(self, finding: "Finding | None", owner: type) -> np.ndarray | None:
        mask = vars(finding)["mask"] if finding else None
        return mask.to_whole() if isinstance(mask, patches.Patch) else mask


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """A class, an object or a region that a model found in an image.

    Attributes:
      score: A probability, or for a segmenter the share of the image.
      box: Left, top, right and bottom in pixels.
      mask: Booleans, of the image's height and width. From tiles, they are made on each reading.
    """

    label: int
    name: str
    score: float
    box: tuple[float, ...] | None = None
    mask: _Mask = _Mask()

    def __repr__(self) -> str:
        return (
            f"Finding(label={self.label}, name={self.name!r}, score={self.score}, box={self.box})"
        )


def with_whole_mask(finding: Finding) -> Finding:
    """Returns a finding that holds its mask as an array, which may then be changed in place."""
    return dataclasses.replace(finding, mask=finding.mask)


def _patch_of(finding: Finding) -> patches.Patch | None:
    """Returns the mask of a finding that `read` gave, without making it whole."""
    return vars(finding)["mask"]


def as_json(finding: Finding) -> dict[str, Any]:
    """Returns a finding as `--json` prints it, with any mask in COCO's run-length encoding."""
    fields = {"label": finding.label, "name": finding.name, "score": round(finding.score, 6)}
    if finding.box:
        fields["box"] = [round(each, 1) for each in finding.box]
    if patch := _patch_of(finding):
        runs = patch.to_runs()
        fields["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    return fields


def mark(finding: Finding) -> Mark:
    """Returns what to draw for a finding."""
    score = finding.score if finding.box else None
    return Mark(finding.label, finding.name, finding.box, _patch_of(finding), score)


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
        found = read_detections(outputs, facts, size, threshold).found
        return [name_detection(each, facts) for each in found]
    return sorted(_regions(outputs, facts, size), key=lambda finding: -finding.score)


def labels_of_pixels(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int]
) -> np.ndarray:
    """Returns a segmenter's labels without the padding: at its own resolution, unless in tiles."""
    return (
        outputs[MERGED] if MERGED in outputs else logits_of_pixels(outputs, facts, size).argmax(-1)
    )


def logits_of_pixels(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int]
) -> np.ndarray:
    """Returns a segmenter's logits at its own resolution, without the padding."""
    if facts.keeps_aspect and not facts.rescaled_logits:
        height, width = np.round(outputs["image_info"][2] * size[::-1]).astype(int)
        return outputs["logits"][:height, :width]
    return outputs["logits"]


def read_detections(
    outputs: Outputs, facts: interface.Interface, size: tuple[int, int], threshold: float
) -> detections.Detections:
    """Returns a detector's boxes of at least `threshold` in one image."""
    if merged := outputs.get(MERGED):
        return merged._replace(found=[each for each in merged.found if each.score >= threshold])
    return detections.read(outputs, size, threshold, facts.normalized_boxes)


def name_detection(found: detections.Detection, facts: interface.Interface) -> Finding:
    return Finding(found.label, facts.class_names[found.label], found.score, found.box, found.mask)


def _regions(outputs: Outputs, facts: interface.Interface, size: tuple[int, int]) -> list[Finding]:
    labels = labels_of_pixels(outputs, facts, size)
    if labels.shape != size[::-1]:
        small = Image.fromarray(labels.astype(np.int32))
        labels = np.asarray(small.resize(size, Image.Resampling.NEAREST))
    masks = {label: patches.trimmed(labels == label) for label in np.unique(labels).tolist()}
    return [
        Finding(label, facts.class_names[label], int(mask.pixels.sum()) / labels.size, mask=mask)
        for label, mask in masks.items()
    ]
