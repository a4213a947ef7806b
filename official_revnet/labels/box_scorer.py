"""Scores a detector's boxes and masks, and counts what it takes each object for."""

from collections.abc import Sequence

from official_revnet.labels import base
from official_revnet.labels.interface import Interface
from official_revnet.scoring import coco_scores
from official_revnet.shapes import overlaps
from official_revnet.shapes.objects import Detection, Detections, Object, Scene

_BACKGROUND, _MATCHING_OVERLAP = 0, 0.5


class BoxScorer(base.Scorer[Scene, Detections]):
    """AP counts every box. The confusion counts those of at least `threshold`."""

    def __init__(self, interface: Interface, threshold: float) -> None:
        super().__init__(interface, threshold)
        self._scores = coco_scores.CocoScores(interface.boxes_scored)

    def add(self, truth: Scene, guess: Detections) -> base.Mistake | None:
        self._scores.add_scene(truth, guess)
        pairs = _paired(truth.objects, [x for x in guess.found if x.score >= self._threshold])
        self.confusion.counts.update(pairs)
        missed = sum(true not in (found, _BACKGROUND) for true, found in pairs)
        false = sum(found not in (true, _BACKGROUND) for true, found in pairs)
        caption = f"{missed} missed, {false} false"
        return base.Mistake(missed + false, caption) if missed + false else None

    def scores(self) -> base.Scores:
        overall, by_label = self._scores.summarize()
        rows, unscored = self.confusion.by_label(), dict.fromkeys(overall, -1.0)
        del rows[_BACKGROUND]
        return base.Scores(overall, {x: row | by_label.get(x, unscored) for x, row in rows.items()})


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
