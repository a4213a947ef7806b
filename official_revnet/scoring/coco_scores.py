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
from scipy import sparse

from official_revnet.scoring import thresholds
from official_revnet.shapes import overlaps
from official_revnet.shapes.objects import Detection, Detections, Scene

COCO_LIMIT = 100
_BOXES, _MASKS = "bbox", "segm"
_ALL_SIZES, _SIZES = 0, {"s": 1, "m": 2, "l": 3}
# A little below COCO's loosest match, for rounding.
_LEAST_OVERLAP = 0.49
# pycocotools tries each box on each object in Python, so it gets a crowded image in parts.
_ENTRIES_IN_A_PART = 24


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

    def add_scene(self, scene: Scene, given: Detections) -> None:
        """Does as `add`, for the objects of a record."""
        true = [
            TrueObject(x.label, x.box, x.area, x.is_crowd, x.mask.to_runs() if x.mask else None)
            for x in scene.objects
        ]
        with_masks = given.has_masks and all(each.runs for each in true)
        scale = scene.area_scale
        self.add(
            true, given.found, model_limit=given.limit, with_masks=with_masks, area_scale=scale
        )

    def fit_threshold(self) -> float:
        """Returns the least score of a box that gives the best F1, at an overlap of 0.5."""
        right, wrong, count = [np.zeros(0)], [np.zeros(0)], 0
        for (body,) in self._table.execute("SELECT body FROM matches WHERE kind = ?", (_BOXES,)):
            own = pickle.loads(body)[_ALL_SIZES]
            counts, is_match = ~own["dtIgnore"][0], own["dtMatches"][0]
            right.append(own["dtScores"][counts & is_match])
            wrong.append(own["dtScores"][counts & ~is_match])
            count += int(np.sum(own["gtIgnore"] == 0))
        return thresholds.fit(
            [(np.concatenate(right), np.concatenate(wrong), count)], thresholds.f1
        )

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
        for label in {each["category_id"] for each in truth + guesses}:
            own = ([x for x in side if x["category_id"] == label] for side in (truth, guesses))
            row = (kind, label, pickle.dumps(_match_one_class(kind, label, *own)))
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


def _entry(label: int, box: Sequence[float]) -> dict[str, Any]:
    return {"category_id": label, "bbox": corner_and_size(box)}


def _guess(found: Detection, kind: str, area_scale: float) -> dict[str, Any]:
    entry: dict[str, Any] = _entry(found.label, found.box) | {"score": found.score}
    if kind == _BOXES:
        return entry | {"area": entry["bbox"][2] * entry["bbox"][3] * area_scale}
    runs = found.mask and found.mask.to_runs()
    return entry | {"segmentation": runs, "area": float(coco_masks.area(runs)) * area_scale}


def _match_one_class(
    kind: str, label: int, truth: list[dict[str, Any]], guesses: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Returns, for each range of sizes, what `COCOeval.accumulate` needs of one image."""
    parts = _independent_parts(kind, truth, guesses)
    with contextlib.redirect_stdout(io.StringIO()):
        sides = _data_set(truth, parts[: len(truth)]), _data_set(guesses, parts[len(truth) :])
        evaluation = COCOeval(*sides, kind)
        # The best box chooses first, so any limit can still be applied to these matches.
        params = evaluation.params
        params.catIds, params.imgIds, params.maxDets = [label], [*set(parts)], [len(guesses)]
        evaluation.evaluate()
    by_size = []
    for results in np.reshape(evaluation.evalImgs, [len(params.areaRng), -1]):
        keys = ("dtIds", "dtScores", "dtMatches", "dtIgnore", "gtIgnore")
        joined = {key: np.concatenate([each[key] for each in results], -1) for key in keys}
        best_first = np.lexsort([joined["dtIds"], -joined["dtScores"]])
        by_size.append(
            {
                "dtScores": joined["dtScores"][best_first],
                "dtMatches": joined["dtMatches"][:, best_first] > 0,
                "dtIgnore": joined["dtIgnore"][:, best_first] > 0,
                "gtIgnore": joined["gtIgnore"],
            }
        )
    return by_size


def _independent_parts(
    kind: str, truth: list[dict[str, Any]], guesses: list[dict[str, Any]]
) -> list[int]:
    """Gives each object, and then each guess, a part's number. No match can span two parts."""
    if (count := len(truth) + len(guesses)) <= _ENTRIES_IN_A_PART:
        return [0] * count
    key = "bbox" if kind == _BOXES else "segmentation"
    found, true = ([each[key] for each in side] for side in (guesses, truth))
    pairs = overlaps.find_pairs(found, true, [each["iscrowd"] for each in truth], _LEAST_OVERLAP)
    links = sparse.dok_array((count, count), dtype=bool)
    for guess, near in enumerate(pairs, len(truth)):
        for index in near:
            links[guess, index] = True
    _, clusters = sparse.csgraph.connected_components(links, directed=False)
    return (np.cumsum(np.bincount(clusters))[clusters] // _ENTRIES_IN_A_PART).tolist()


def _data_set(entries: list[dict[str, Any]], parts: list[int]) -> COCO:
    data, pairs = COCO(), enumerate(zip(entries, parts, strict=True), 1)
    # The masks are runs already, so the image's size is not looked at.
    data.dataset = {
        "images": [{"id": part, "height": 0, "width": 0} for part in set(parts)],
        "annotations": [{"id": number, "image_id": part, **x} for number, (x, part) in pairs],
        "categories": [],
    }
    data.createIndex()
    return data


def _figures(evaluation: COCOeval) -> dict[str, float]:
    """Returns COCO's summary of one class. pycocotools' own gives no AP at a limit but 100."""
    # By overlap threshold, (recall,) class, object size and limit.
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"]
    overlaps_needed, limits = evaluation.params.iouThrs, evaluation.params.maxDets
    cells = {
        "AP": precision[..., _ALL_SIZES],
        **{
            f"AP{x}": precision[np.isclose(overlaps_needed, x / 100), ..., _ALL_SIZES]
            for x in (50, 75)
        },
        **{f"AP{name}": precision[..., size] for name, size in _SIZES.items()},
        **{f"ARmax{limit}": recall[..., _ALL_SIZES, index] for index, limit in enumerate(limits)},
        **{f"AR{name}": recall[..., size, -1] for name, size in _SIZES.items()},
    }
    return {name: float(each.mean()) for name, each in cells.items()}
