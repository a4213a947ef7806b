"""Objects, each with a class and a box."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from official_revnet.errors import UnusableError
from official_revnet.images.drawing import Mark
from official_revnet.labels import base, box_scorer, detector_outputs, examples, record_values
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import DETECTOR, Interface
from official_revnet.labels.record_values import Values
from official_revnet.shapes import patches
from official_revnet.shapes.objects import Detections, Object, Scene
from official_revnet.shapes.windows import Size, Window
from official_revnet.tiling.box_merging import BoxMerger
from official_revnet.tiling.grid import Grid

AREA_SCALE, LABELS = "image/area_scale", "image/object/class/label"
_SIDES = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
_LEAST_SHARE_INSIDE = 0.9
# COCO's scorer passes over an object whose area is in none of its ranges. Training reads no area.
_AREA_NOT_SCORED = -1.0


class Boxes(base.LabelKind[Scene, Detections]):
    """Any masks in a record or in a model's outputs come along with their boxes."""

    task, model, main_score = examples.DETECTION, DETECTOR, "AP"
    scorer, class_scores = box_scorer.BoxScorer, ("f1", "AP", "AP50", "mask_AP", "mask_AP50")
    unit, strong_imbalance = "objects", 25

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        encoded = base.Encoded()
        if frame.size != frame.original:
            encoded.values[AREA_SCALE] = [math.prod(frame.original) / math.prod(frame.size)]
        for box in example.boxes:
            try:
                own = self._encode_object(box, example, frame)
            except UnusableError as error:
                corners = ", ".join(f"{each:g}" for each in box.corners)
                encoded.dropped.append(f"the box ({corners}) {error}")
                continue
            if box.is_difficult or box.area:
                own["area"] = _AREA_NOT_SCORED if box.is_difficult else box.area
            _append(encoded.values, own)
            encoded.labels.append(box.label)
            encoded.cut_boxes += _is_cut(box, (1, 1) if example.in_shares else frame.original)
        if encoded.dropped and not encoded.labels:
            raise UnusableError(f"{encoded.dropped[0]}, and no other is left")
        if frame.part:
            own = self.cut(self.decode(encoded.values, frame.size), frame.part, as_patches=True)
            encoded.values = own | {AREA_SCALE: encoded.values.get(AREA_SCALE, [1.0])}
            encoded.labels = own.get(LABELS, [])
        return encoded

    def is_in(self, values: Values) -> bool:
        return True  # An image may show no object.

    def decode(self, values: Values, size: Size) -> Scene:
        def column(name: str) -> list[Any]:
            return values.get(f"image/object/{name}", [])

        boxes = np.transpose([*map(column, _SIDES)]) * np.tile(size, 2)
        areas = column("area") or np.prod(boxes[:, 2:] - boxes[:, :2], -1).tolist()
        crowds = map(bool, column("is_crowd") or [0] * len(boxes))
        # A mask is a PNG of the whole image, as Model Garden stores it, or of a patch at a place.
        places = zip(*(column(f"patch/{name}") for name in ("encoded", "left", "top")), strict=True)
        pngs = [*places, *((png, 0, 0) for png in column("mask"))]
        masks = [patches.trimmed(record_values.decode_png(png), x, y, size) for png, x, y in pngs]
        corners = map(tuple, boxes.tolist())
        own_masks: list[Any] = masks or [None] * len(boxes)
        objects = map(Object, column("class/label"), corners, areas, crowds, own_masks)
        return Scene([*objects], size, values.get(AREA_SCALE, [1.0])[0])

    def cut(self, truth: Scene, window: Window, as_patches: bool = False) -> Values:
        """Keeps even a sliver as an object, so that it is not learnt as background."""
        values: Values = {}
        left, top, right, bottom = window
        size = right - left, bottom - top
        shares = np.clip((truth.boxes - [left, top] * 2) / (size * 2), 0, 1)
        for index in np.flatnonzero((shares[:, 2:] > shares[:, :2]).all(1)):
            whole = truth.objects[index]
            own = _features(shares[index].tolist(), whole.label, whole.is_crowd, whole.area)
            if whole.mask:
                if not (mask := whole.mask.moved(-left, -top, size)).pixels.size:
                    continue  # Only a corner of its box is here.
                own |= encode_mask(mask, as_patches)
            _append(values, own)
        return values

    def shows_something(self, values: Values) -> bool:
        return LABELS in values

    def relabel(self, truth: Scene, new_label: Callable[[int], int]) -> Scene:
        objects = [dataclasses.replace(x, label=new_label(x.label)) for x in truth.objects]
        return dataclasses.replace(truth, objects=objects)

    def describe(self, truth: Scene, names: Sequence[str]) -> tuple[list[Mark], str]:
        return [Mark(x.label, names[x.label], x.box, x.mask) for x in truth.objects], ""

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> Detections:
        return detector_outputs.read(outputs, size, interface.normalized_boxes)

    def new_merger(self, tiles: Grid, class_count: int) -> BoxMerger:
        return BoxMerger(tiles)

    def list_findings(
        self, guess: Detections, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        sure = (each for each in guess.found if each.score >= threshold)
        return [Finding(x.label, names[x.label], x.score, x.box, x.mask) for x in sure]

    def _encode_object(
        self, box: examples.Box, example: examples.Example, frame: base.Frame
    ) -> dict[str, Any]:
        left, top, right, bottom = shares = box.shares(frame.original, example.in_shares)
        if right <= left or bottom <= top:
            raise UnusableError("has no area inside the image")
        if not example.in_shares and max(box.corners) <= 1 < min(frame.original):
            raise UnusableError("is within one pixel; give pixels, not fractions of the image")
        area = (right - left) * (bottom - top) * math.prod(frame.original)
        return _features(shares, box.label, box.is_crowd, area)


def encode_mask(mask: patches.Patch, as_patch: bool) -> dict[str, Any]:
    if not as_patch:
        return {"mask": record_values.encode_png(mask.to_whole())}
    png = record_values.encode_png(mask.pixels)
    return {"patch/encoded": png, "patch/left": mask.left, "patch/top": mask.top}


def _features(shares: Sequence[float], label: int, is_crowd: bool, area: float) -> dict[str, Any]:
    sides = dict(zip(_SIDES, shares, strict=True))
    return {**sides, "class/label": label, "is_crowd": int(is_crowd), "area": area}


def _append(values: Values, features: dict[str, Any]) -> None:
    for name, value in features.items():
        values.setdefault(f"image/object/{name}", []).append(value)


def _is_cut(box: examples.Box, size: tuple[int, int]) -> bool:
    left, top, right, bottom = box.shares(size, in_shares=False)
    whole = abs((box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]))
    return (right - left) * size[0] * (bottom - top) * size[1] < _LEAST_SHARE_INSIDE * whole
