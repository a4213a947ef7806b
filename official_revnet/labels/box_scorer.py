"""Scores a detector's boxes and masks, and counts what it takes each object for."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from official_revnet.labels import base
from official_revnet.labels.interface import Interface
from official_revnet.scoring import coco_scores
from official_revnet.shapes import overlaps, windows
from official_revnet.shapes.objects import Detection, Detections, Object, Scene
from official_revnet.shapes.windows import Size
from official_revnet.tiling import grid

_BACKGROUND, _MATCHING_OVERLAP = 0, 0.5


class _Pair(NamedTuple):
    """The true and the predicted label of an object or of a false box."""

    true: int
    found: int
    box: tuple[float, ...]

    @property
    def centre(self) -> np.ndarray:
        return np.add(self.box[:2], self.box[2:]) / 2


class BoxScorer(base.Scorer[Scene, Detections]):
    """AP counts every box. The confusion counts those of at least `threshold`."""

    def __init__(self, interface: Interface, threshold: float) -> None:
        super().__init__(interface, threshold)
        self._scores = coco_scores.CocoScores(interface.boxes_scored)

    def add(self, truth: Scene, guess: Detections) -> base.Result:
        self._scores.add_scene(truth, guess)
        pairs = _paired(truth.objects, [x for x in guess.found if x.score >= self._threshold])
        self.confusion.counts.update((each.true, each.found) for each in pairs)
        cell, by_cell = grid.cell_shape(self._interface, truth.size), collections.defaultdict(list)
        for each in pairs:
            if each.true != each.found:
                inside = np.minimum(each.centre, np.subtract(truth.size, 1))
                by_cell[tuple(inside // cell)].append(each)
        row = _count(pairs) | {"best_score": guess.found[0].score if guess.found else 0}
        return base.Result(row, [self._describe(x, cell, truth.size) for x in by_cell.values()])

    def fit_threshold(self) -> float:
        return self._scores.fit_threshold()

    def scores(self) -> base.Scores:
        overall, by_label = self._scores.summarize()
        rows, unscored = self.confusion.by_label(), dict.fromkeys(overall, -1.0)
        del rows[_BACKGROUND]
        counts = self.confusion.counts
        right = sum(counts[label, label] for label in rows)
        either = sum(count * (bool(true) + bool(found)) for (true, found), count in counts.items())
        overall |= {"f1": 2 * right / max(either, 1), "threshold": self._threshold}
        return base.Scores(overall, {x: row | by_label.get(x, unscored) for x, row in rows.items()})

    def _describe(self, wrong: Sequence[_Pair], cell: Size, size: Size) -> base.Mistake:
        missed, false = (_count(wrong)[name] for name in ("missed", "false"))
        centres = np.array([each.centre for each in wrong])
        crop = windows.around((centres.min(0) + centres.max(0)) / 2, cell, size)
        caption = f"{missed} missed, {false} false"
        return base.Mistake(missed + false, caption, crop if self._interface.cuts_tiles else None)


def _count(pairs: Sequence[_Pair]) -> dict[str, float]:
    return {
        "objects": sum(each.true != _BACKGROUND for each in pairs),
        "found": sum(each.true == each.found for each in pairs),
        "missed": sum(each.true not in (each.found, _BACKGROUND) for each in pairs),
        "false": sum(each.found not in (each.true, _BACKGROUND) for each in pairs),
    }


def _paired(objects: Sequence[Object], found: Sequence[Detection]) -> list[_Pair]:
    """Returns a pair for each object and each false box.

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
                pairs.append(_Pair(objects[column].label, label, objects[column].box))
            if takeable or (same_class and any(ignored[column] for column in near)):
                unpaired.remove(row)
    pairs += [_Pair(_BACKGROUND, found[row].label, found[row].box) for row in unpaired]
    return pairs + [_Pair(objects[x].label, _BACKGROUND, objects[x].box) for x in free]
