"""Computes COCO's average precision and recall with pycocotools, without holding every image.

Each image is matched by itself, and the matches wait on disk. They are summed one class at a time.

COCO counts the best 100 boxes of an image, so a perfect detector would score 0.34 on images of 300
objects. As soon as one image has more than 100 objects, every box that the model gives is counted.
"""

import contextlib
import io
import pickle
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from official_revnet.garden.scoring.detections import Detection

COCO_LIMIT = 100
_BOXES, _MASKS = "bbox", "segm"
_ALL_SIZES, _SIZES = 0, {"s": 1, "m": 2, "l": 3}
_NEEDED_TO_SUM = ("dtScores", "dtMatches", "dtIgnore", "gtIgnore")


class TrueObject(NamedTuple):
    """One labelled object.

    Attributes:
      box: Left, top, right and bottom in pixels.
      area: In the original image's pixels. An object with a negative one is not scored.
      runs: Its mask, in COCO's run-length encoding.
    """

    label: int
    box: Sequence[float]
    area: float
    is_crowd: bool
    runs: Mapping[str, Any] | None = None


class Summary(NamedTuple):
    """The scores of a data set. A score is -1 where there is no object to find.

    Attributes:
      overall: By the names of `metrics.json`.
      by_label: The same scores for each label that has an object or a predicted box.
    """

    overall: dict[str, float]
    by_label: dict[int, dict[str, float]]


class CocoScores:
    """Collects the matches of each image, and then sums them up.

    Args:
      limit: How many boxes of one class count in an image. By default that suits the data.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._kinds = [_BOXES, _MASKS]
        self._most_objects = self._model_limit = 0
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE matches (kind, label, body)")
        self._table.execute("CREATE INDEX by_label ON matches (kind, label)")

    def add(
        self,
        objects: Sequence[TrueObject],
        found: Sequence[Detection],
        *,
        model_limit: int,
        with_masks: bool = False,
        area_scale: float = 1.0,
        objects_left_out: int = 0,
    ) -> None:
        """Matches the boxes of one image with its objects.

        Args:
          model_limit: The most boxes that the model can give for an image.
          with_masks: Whether both sides have masks. They are scored if every image has.
          area_scale: How many of the original image's pixels one pixel of this image stands for.
          objects_left_out: How many more objects the image has than `objects` holds.
        """
        self._most_objects = max(self._most_objects, len(objects) + objects_left_out)
        self._model_limit = max(self._model_limit, model_limit)
        self._kinds = self._kinds if with_masks else [_BOXES]
        truth = [
            _entry(x.label, x.box) | {"area": x.area, "iscrowd": x.is_crowd, "segmentation": x.runs}
            for x in objects
        ]
        for kind in self._kinds:
            self._match(kind, truth, [_guess(each, kind, area_scale) for each in found])

    def summarize(self) -> Summary:
        """Returns the scores. No image can be added afterwards."""
        is_dense = self._most_objects > COCO_LIMIT
        limit = self._limit or (max(self._model_limit, COCO_LIMIT) if is_dense else COCO_LIMIT)
        query = "SELECT DISTINCT label FROM matches ORDER BY label"
        by_label = {
            label: self._score_label(label, limit) for (label,) in self._table.execute(query)
        }
        overall = {}
        for name in self._score_label(-1, limit):
            scores = [each[name] for each in by_label.values() if each[name] >= 0]
            overall[name] = float(np.mean(scores)) if scores else -1.0
        self._table.close()
        counted = min(limit, self._model_limit)
        overall |= {"max_detections": counted, "most_objects": self._most_objects}
        return Summary(overall, by_label)

    def _match(self, kind: str, truth: list[dict[str, Any]], guesses: list[dict[str, Any]]) -> None:
        labels = sorted({each["category_id"] for each in truth + guesses})
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_data_set(truth), _data_set(guesses), kind)
            # The best box chooses first, so any limit can still be applied to these matches.
            evaluation.params.catIds, evaluation.params.maxDets = labels, [len(guesses)]
            evaluation.evaluate()
        sizes = len(evaluation.params.areaRng)
        for index, label in enumerate(labels):
            by_size = evaluation.evalImgs[index * sizes : (index + 1) * sizes]
            body = [{key: each[key] for key in _NEEDED_TO_SUM} for each in by_size]
            for each in body:
                each["dtMatches"] = each["dtMatches"] > 0
            row = (kind, label, pickle.dumps(body))
            self._table.execute("INSERT INTO matches VALUES (?, ?, ?)", row)

    def _score_label(self, label: int, limit: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        query = "SELECT body FROM matches WHERE kind = ? AND label = ? ORDER BY rowid"
        for kind in self._kinds:
            images = [pickle.loads(body) for (body,) in self._table.execute(query, (kind, label))]
            evaluation = COCOeval(iouType=kind)
            params = evaluation.params
            params.catIds, params.imgIds = [label], [*range(len(images))]
            params.maxDets = [1, 10, COCO_LIMIT, limit]
            evaluation.evalImgs = [x for by_size in zip(*images, strict=True) for x in by_size]
            vars(evaluation)["_paramsEval"] = params  # As `evaluate` would leave it.
            with contextlib.redirect_stdout(io.StringIO()):
                evaluation.accumulate()
            prefix = "mask_" if kind == _MASKS else ""
            scores |= {prefix + name: score for name, score in _figures(evaluation).items()}
        return scores


def chosen_limit(task_config: Any) -> int | None:
    """Returns the limit that a `task:` block sets for `CocoScores`. The default is no choice."""
    limit = task_config.get("max_num_eval_detections")
    return None if limit == COCO_LIMIT else limit


def find_ceiling(scores: Mapping[str, Any]) -> str | None:
    """Returns a warning if an image had more objects than the boxes that `scores` counted."""
    limit, most = int(scores.get("max_detections", 0)), int(scores.get("most_objects", 0))
    if most <= limit:
        return None
    return (
        f"An image has {most:,} objects, but at most {limit:,} boxes are given and scored, which "
        f"caps AP. Set task.model.detection_generator.max_num_detections to {most} or more, and "
        "task.max_num_eval_detections too if you changed that. In a trained run's params.yaml, "
        "this needs no new training."
    )


def corner_and_size(box: Sequence[float]) -> list[float]:
    """Turns left, top, right and bottom into COCO's left, top, width and height."""
    left, top, right, bottom = box
    return [left, top, right - left, bottom - top]


def encode_mask(mask: np.ndarray | None) -> Any:
    """Returns COCO's run-length encoding of a mask, if there is one."""
    return None if mask is None else coco_masks.encode(np.asfortranarray(mask, np.uint8))


def _entry(label: int, box: Sequence[float]) -> dict[str, Any]:
    return {"image_id": 1, "category_id": label, "bbox": corner_and_size(box)}


def _guess(found: Detection, kind: str, area_scale: float) -> dict[str, Any]:
    entry: dict[str, Any] = _entry(found.label, found.box) | {"score": found.score}
    if kind == _BOXES:
        return entry | {"area": entry["bbox"][2] * entry["bbox"][3] * area_scale}
    runs = encode_mask(found.mask)
    return entry | {"segmentation": runs, "area": float(coco_masks.area(runs)) * area_scale}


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


def _figures(evaluation: COCOeval) -> dict[str, float]:
    """Returns COCO's summary of one class. pycocotools' own gives no AP at a limit but 100."""
    # By overlap threshold, (recall,) class, object size and limit.
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"]
    overlaps, limits = evaluation.params.iouThrs, evaluation.params.maxDets
    cells = {
        "AP": precision[..., _ALL_SIZES],
        **{f"AP{x}": precision[np.isclose(overlaps, x / 100), ..., _ALL_SIZES] for x in (50, 75)},
        **{f"AP{name}": precision[..., size] for name, size in _SIZES.items()},
        **{f"ARmax{limit}": recall[..., _ALL_SIZES, index] for index, limit in enumerate(limits)},
        **{f"AR{name}": recall[..., size, -1] for name, size in _SIZES.items()},
    }
    return {name: float(each.mean()) for name, each in cells.items()}
