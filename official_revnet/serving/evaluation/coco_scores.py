"""COCO's average precision and recall, by pycocotools, in memory that does not hold every image.

Each image is matched by itself, and the matches wait on disk. They are summed one class at a time.
"""

import contextlib
import io
import pickle
import sqlite3
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from official_revnet.data.annotated import Object
from official_revnet.garden.tasks import category_metrics
from official_revnet.serving.findings import Finding

NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
NAMES += ["ARmax1", "ARmax10", "ARmax100", "ARs", "ARm", "ARl"]
_NEEDED_TO_SUM = ("dtScores", "dtMatches", "dtIgnore", "gtIgnore")


class CocoScores:
    """Scores boxes, or with `of_masks`, masks."""

    def __init__(self, of_masks: bool) -> None:
        self._kind = "segm" if of_masks else "bbox"
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE matches (label, body)")
        self._table.execute("CREATE INDEX by_label ON matches (label)")

    def add(self, objects: Sequence[Object], found: Sequence[Finding]) -> None:
        """Takes those of one image."""
        truth = [self._entry(x) | {"area": x.area, "iscrowd": x.is_crowd} for x in objects]
        guesses = [self._entry(each) | {"score": each.score} for each in found]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_data_set(truth), _data_set(guesses), self._kind)
            evaluation.params.catIds = labels = sorted({x["category_id"] for x in truth + guesses})
            evaluation.evaluate()
        sizes = len(evaluation.params.areaRng)
        for index, label in enumerate(labels):
            by_size = evaluation.evalImgs[index * sizes : (index + 1) * sizes]
            body = [{key: each[key] for key in _NEEDED_TO_SUM} for each in by_size]
            for each in body:
                each["dtMatches"] = each["dtMatches"] > 0
            self._table.execute("INSERT INTO matches VALUES (?, ?)", (label, pickle.dumps(body)))

    def by_class(self, class_count: int) -> np.ndarray:
        """A row for each of `NAMES` and a column for each label, with -1 where it has no object."""
        scores = np.full((len(NAMES), class_count), -1.0)
        query = "SELECT body FROM matches WHERE label = ? ORDER BY rowid"
        for label in range(class_count):
            if images := [pickle.loads(body) for (body,) in self._table.execute(query, (label,))]:
                evaluation = COCOeval(iouType=self._kind)
                evaluation.params.catIds, evaluation.params.imgIds = [label], [*range(len(images))]
                evaluation.evalImgs = [x for by_size in zip(*images, strict=True) for x in by_size]
                vars(evaluation)["_paramsEval"] = evaluation.params  # As `evaluate` would leave it.
                with contextlib.redirect_stdout(io.StringIO()):
                    evaluation.accumulate()
                scores[:, label] = category_metrics.summarize_by_category(evaluation)[:, 0]
        self._table.close()
        return scores

    def _entry(self, thing: Object | Finding) -> dict[str, Any]:
        box = corner_and_size(thing.box or ())
        entry = {"image_id": 1, "category_id": thing.label, "bbox": box, "area": box[2] * box[3]}
        if self._kind == "segm":
            runs = coco_masks.encode(np.asfortranarray(thing.mask, np.uint8))
            entry |= {"segmentation": runs, "area": float(coco_masks.area(runs))}
        return entry


def corner_and_size(box: Sequence[float]) -> list[float]:
    left, top, right, bottom = box
    return [left, top, right - left, bottom - top]


def _data_set(entries: list[dict[str, Any]]) -> COCO:
    data = COCO()
    # The masks are runs already, so the image's size is not looked at.
    data.dataset = {
        "images": [{"id": 1, "height": 0, "width": 0}],
        "annotations": [{"id": number, **each} for number, each in enumerate(entries, 1)],
        "categories": [],
    }
    data.createIndex()
    return data
