"""Compares one model's outputs with the truth: a scorer for each kind of model."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from official_revnet.data import examples
from official_revnet.data.annotated import Annotated, Object
from official_revnet.data.drawing import Mark
from official_revnet.serving import findings
from official_revnet.serving.evaluation import coco_scores
from official_revnet.serving.evaluation.confusion import Confusion
from official_revnet.serving.interface import Interface
from official_revnet.serving.predictors import Outputs

_BACKGROUND, _MATCHING_OVERLAP = 0, 0.5


class Mistake(NamedTuple):
    """How far off the model is on one image, in words too, and what it found there."""

    badness: float
    caption: str
    marks: Sequence[Mark] = ()


class Scores(NamedTuple):
    """`overall` has the names of `metrics.json`. Each array of `by_class` is indexed by label."""

    overall: dict[str, float]
    by_class: dict[str, np.ndarray]


class Scorer(abc.ABC):
    def __init__(self, facts: Interface) -> None:
        self._facts, self._names = facts, facts.class_names
        self.confusion = Confusion(len(self._names))

    @abc.abstractmethod
    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None: ...

    @abc.abstractmethod
    def scores(self) -> Scores: ...

    def _by_class(self, *more: str) -> dict[str, np.ndarray]:
        found = self.confusion.by_class()
        return {name: found[name] for name in ("count", "precision", "recall", *more)}


class ClassScorer(Scorer):
    _in_top_k = 0

    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None:
        probs, label = outputs["probs"], truth.label or 0
        guess = int(probs.argmax())
        self.confusion.counts[label, guess] += 1
        self._in_top_k += int(np.sum(probs > probs[label]) < self._facts.top_k)
        caption = f"is {self._names[label]}\ntaken for {self._names[guess]} ({probs[guess]:.2f})"
        return None if guess == label else Mistake(float(probs[guess] - probs[label]), caption)

    def scores(self) -> Scores:
        counts = self.confusion.counts
        right = sum(count for (true, guess), count in counts.items() if true == guess)
        hits = {"accuracy": right, f"top_{self._facts.top_k}_accuracy": self._in_top_k}
        return Scores({name: x / counts.total() for name, x in hits.items()}, self._by_class())


class RegionScorer(Scorer):
    """Counts pixels at the network's size, as training's evaluation of prepared data does."""

    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None:
        guess = findings.labels_of_pixels(outputs, self._facts, truth.image.size)
        regions = Image.fromarray(np.asarray(truth.regions))
        true = np.asarray(regions.resize(guess.shape[::-1], Image.Resampling.NEAREST), np.int64)
        scored, count = true != examples.IGNORED_PIXEL, len(self._names)
        pairs = np.bincount(true[scored] * count + guess[scored])
        for pair in np.flatnonzero(pairs).tolist():
            self.confusion.counts[divmod(pair, count)] += int(pairs[pair])
        wrong = float(np.mean(scored & (true != guess)))
        marks = [Mark(x, self._names[x], mask=guess == x) for x in np.unique(guess).tolist()]
        return Mistake(wrong, f"{wrong:.1%} of the pixels are wrong", marks) if wrong else None

    def scores(self) -> Scores:
        by_class = self._by_class("iou")
        each = {f"iou/{label}": float(iou) for label, iou in enumerate(by_class["iou"])}
        return Scores({"mean_iou": float(by_class["iou"].mean()), **each}, by_class)


class ObjectScorer(Scorer):
    """AP counts every box. The confusion counts those of at least `threshold`."""

    def __init__(self, facts: Interface, threshold: float) -> None:
        super().__init__(facts)
        self._threshold = threshold
        self._boxes, self._masks = map(coco_scores.CocoScores, (False, True))
        self._has_masks = True

    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None:
        self._has_masks &= "detection_masks" in outputs
        self._has_masks &= all(each.mask is not None for each in truth.objects)
        found = findings.read(outputs, self._facts, truth.image.size, top_k=1, threshold=0)
        self._boxes.add(truth.objects, found)
        if self._has_masks:
            self._masks.add(truth.objects, found)
        sure = [each for each in found if each.score >= self._threshold]
        pairs = _paired(truth.objects, sure)
        self.confusion.counts.update(pairs)
        missed = sum(true not in (guess, _BACKGROUND) for true, guess in pairs)
        false = sum(guess not in (true, _BACKGROUND) for true, guess in pairs)
        caption = f"{missed} missed, {false} false"
        marks = [findings.mark(each) for each in sure]
        return Mistake(missed + false, caption, marks) if missed + false else None

    def scores(self) -> Scores:
        overall, by_class = {}, self._by_class()
        for prefix, scorer in (("", self._boxes), ("mask_", self._masks)):
            table = scorer.by_class(len(self._names))
            if not prefix or self._has_masks:
                for name, row in zip(coco_scores.NAMES, table, strict=True):
                    overall[prefix + name] = float(row[row >= 0].mean()) if row.max() >= 0 else -1.0
                by_class |= {f"{prefix}AP": table[0], f"{prefix}AP50": table[1]}
        return Scores(overall, by_class)


def _paired(objects: Sequence[Object], found: Sequence[findings.Finding]) -> list[tuple[int, int]]:
    """The true and the predicted label of each object and each false box.

    Boxes take objects of their own class first, and then of any. A box on a crowd does not count.
    """
    boxes = [[coco_scores.corner_and_size(x.box or ()) for x in side] for side in (found, objects)]
    crowds = [each.is_crowd for each in objects]
    overlaps = np.reshape(coco_masks.iou(*boxes, crowds), (len(found), len(objects)))
    free, unpaired = {i for i, crowd in enumerate(crowds) if not crowd}, set(range(len(found)))
    pairs = []
    for same_class in (True, False):
        for row in sorted(unpaired):
            label = found[row].label
            near = [
                column
                for column in np.flatnonzero(overlaps[row] >= _MATCHING_OVERLAP).tolist()
                if (objects[column].label == label) == same_class
            ]
            if takeable := [column for column in near if column in free]:
                free.remove(column := max(takeable, key=overlaps[row].__getitem__))
                pairs.append((objects[column].label, label))
            if takeable or (same_class and any(crowds[column] for column in near)):
                unpaired.remove(row)
    pairs += [(_BACKGROUND, found[row].label) for row in unpaired]
    return pairs + [(objects[column].label, _BACKGROUND) for column in free]
