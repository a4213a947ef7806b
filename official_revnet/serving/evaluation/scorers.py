"""Compares one model's outputs with the truth: a scorer for each kind of model."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from official_revnet.data import drawing, examples
from official_revnet.data.annotated import Annotated
from official_revnet.data.drawing import Mark
from official_revnet.files.record_labels import Object
from official_revnet.garden.scoring import coco_scores, overlaps, pixel_scores
from official_revnet.garden.scoring.detections import Detection
from official_revnet.serving import findings
from official_revnet.serving.evaluation.confusion import Confusion
from official_revnet.serving.findings import Outputs
from official_revnet.serving.interface import Interface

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
        return Scores(
            {name: x / counts.total() for name, x in hits.items()}, self.confusion.by_class()
        )


class RegionScorer(Scorer):
    """Counts pixels as training's evaluation does: at the network's size, unless in tiles."""

    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None:
        guess = findings.labels_of_pixels(outputs, self._facts, truth.image.size)
        regions = Image.fromarray(np.asarray(truth.regions))
        true = np.asarray(regions.resize(guess.shape[::-1], Image.Resampling.NEAREST))
        pairs = pixel_scores.count_pairs(true, guess, len(self._names), examples.IGNORED_PIXEL)
        self.confusion.counts.update(pairs)
        wrong = sum(count for pair, count in pairs.items() if pair[0] != pair[1]) / true.size
        marks = drawing.mark_regions(guess, self._names)
        return Mistake(wrong, f"{wrong:.1%} of the pixels are wrong", marks) if wrong else None

    def scores(self) -> Scores:
        overall = pixel_scores.summarize(self.confusion.counts, len(self._names))
        ious = np.array([overall[f"iou/{label}"] for label in range(len(self._names))])
        return Scores(overall, {**self.confusion.by_class(), "iou": ious})


class ObjectScorer(Scorer):
    """AP counts every box. The confusion counts those of at least `threshold`."""

    def __init__(self, facts: Interface, threshold: float) -> None:
        super().__init__(facts)
        self._threshold = threshold
        self._scores = coco_scores.CocoScores(facts.boxes_scored)

    def add(self, truth: Annotated, outputs: Outputs) -> Mistake | None:
        given = findings.read_detections(outputs, self._facts, truth.image.size, threshold=0)
        self._scores.add_labelled(truth.objects, given, truth.area_scale)
        sure = [each for each in given.found if each.score >= self._threshold]
        pairs = _paired(truth.objects, sure)
        self.confusion.counts.update(pairs)
        missed = sum(true not in (guess, _BACKGROUND) for true, guess in pairs)
        false = sum(guess not in (true, _BACKGROUND) for true, guess in pairs)
        caption = f"{missed} missed, {false} false"
        marks = [findings.mark(findings.name_detection(each, self._facts)) for each in sure]
        return Mistake(missed + false, caption, marks) if missed + false else None

    def scores(self) -> Scores:
        (overall, by_label), by_class = self._scores.summarize(), self.confusion.by_class()
        for name in filter(overall.__contains__, ("AP", "AP50", "mask_AP", "mask_AP50")):
            labels = range(len(self._names))
            by_class[name] = np.array([by_label.get(x, {}).get(name, -1.0) for x in labels])
        return Scores(overall, by_class)


def _paired(objects: Sequence[Object], found: Sequence[Detection]) -> list[tuple[int, int]]:
    """Returns the true and the predicted label of each object and each false box.

    Boxes take objects of their own class first, and then of any. Crowds and difficult objects,
    whose area is negative, do not count, and neither do the boxes on them.
    """
    own, true = ([coco_scores.corner_and_size(x.box) for x in side] for side in (found, objects))
    ious = overlaps.find_pairs(own, true, [each.is_crowd for each in objects], _MATCHING_OVERLAP)
    ignored = [each.is_crowd or each.area < 0 for each in objects]
    free = {column for column in range(len(objects)) if not ignored[column]}
    unpaired = set(range(len(found)))
    pairs = []
    for same_class in (True, False):
        for row in sorted(unpaired):
            label = found[row].label
            near = [x for x in ious[row] if (objects[x].label == label) == same_class]
            if takeable := [column for column in near if column in free]:
                free.remove(column := max(takeable, key=ious[row].__getitem__))
                pairs.append((objects[column].label, label))
            if takeable or (same_class and any(ignored[column] for column in near)):
                unpaired.remove(row)
    pairs += [(_BACKGROUND, found[row].label) for row in unpaired]
    return pairs + [(objects[column].label, _BACKGROUND) for column in free]
