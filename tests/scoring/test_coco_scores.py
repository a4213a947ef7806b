"""The scorer gives pycocotools' figures, and counts as many boxes as the data needs."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from official_revnet.scoring import coco_scores
from official_revnet.scoring.coco_scores import (
    CocoScores,
    TrueObject,
    corner_and_size,
    find_ceiling,
)
from official_revnet.shapes.objects import Detection

NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
NAMES += ["ARmax1", "ARmax10", "ARmax100", "ARs", "ARm", "ARl"]


def squares(count):
    corners = [np.multiply(divmod(cell, 20), 16).tolist() for cell in range(count)]
    return [TrueObject(1, (x, y, x + 12, y + 12), 144, False) for x, y in corners]


def exactly(objects, score=0.9):
    return [Detection(each.label, score, each.box) for each in objects]


def score(objects, found, model_limit=100, limit=None, **options):
    scores = CocoScores(limit)
    scores.add(objects, found, model_limit=model_limit, **options)
    return scores.summarize().overall


def test_scores_by_image_equal_those_of_pycocotools_on_all_at_once():
    random, ours, truth, guesses = np.random.default_rng(0), CocoScores(), [], []
    for image in range(30):
        corners = random.uniform(0, 100, (random.integers(0, 6), 2))
        boxes = np.hstack([corners, corners + random.uniform(10, 130, corners.shape)])
        objects = [
            TrueObject(int(random.integers(1, 4)), box, np.prod(box[2:] - box[:2]), image % 7 == 0)
            for box in boxes
        ]
        # Some images get more boxes of one class than the 100 that COCO counts.
        found = [
            Detection(label, random.uniform(), tuple(each.box + random.uniform(-4, 4, 4)))
            for each in objects * (120 if image % 10 == 1 else 1)
            for label in (each.label, int(random.integers(1, 5)))
        ]
        ours.add(objects, found, model_limit=2000)
        for things, entries in ((objects, truth), (found, guesses)):
            entries += [
                {"image_id": image, "category_id": x.label, "bbox": corner_and_size(x.box)}
                | {"iscrowd": getattr(x, "is_crowd", 0), **x._asdict(), "id": len(entries) + n + 1}
                for n, x in enumerate(things)
            ]
    data = COCO()
    data.dataset = {"info": {}, "images": [{"id": n} for n in range(30)], "annotations": truth}
    data.dataset["categories"] = [{"id": n} for n in range(5)]
    data.createIndex()
    whole = COCOeval(data, data.loadRes(guesses), "bbox")
    for step in (whole.evaluate, whole.accumulate, whole.summarize):
        step()

    overall = ours.summarize().overall

    assert [overall[name] for name in NAMES] == pytest.approx(whole.stats)
    assert (overall["max_detections"], find_ceiling(overall)) == (100, None)


@pytest.mark.parametrize("count", [150, 300])
def test_a_perfect_detector_scores_one_however_many_objects_there_are(count):
    scores = score(objects := squares(count), exactly(objects), model_limit=count)
    for name in ("AP", "AP50", "APs", f"ARmax{count}"):
        assert scores[name] == pytest.approx(1)
    assert scores["ARmax100"] == pytest.approx(100 / count)
    assert (scores["max_detections"], find_ceiling(scores)) == (count, None)


@pytest.mark.parametrize(("model_limit", "limit"), [(100, None), (150, 100)])
def test_a_limit_below_the_objects_is_named(model_limit, limit):
    objects = squares(150)
    scores = score(objects, exactly(objects)[:model_limit], model_limit, limit)
    assert scores["AP"] == pytest.approx(0.663, abs=0.001)
    assert "An image has 150 objects, but at most 100 boxes" in find_ceiling(scores)
    assert "max_num_detections to 150" in find_ceiling(scores)


def test_a_crowded_image_matched_in_parts_scores_as_it_does_whole(monkeypatch):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 300, (150, 2))
    boxes = np.hstack([corners, corners + random.uniform(15, 110, corners.shape)])
    objects = [
        TrueObject(1, box, np.prod(box[2:] - box[:2]), n % 50 == 0) for n, box in enumerate(boxes)
    ]
    found = [
        Detection(1, round(random.uniform(), 1), tuple(box + random.uniform(-7, 7, 4)))
        for box in [*boxes, *boxes[::2]]
    ]
    in_parts = score(objects, found, 300)
    monkeypatch.setattr(coco_scores, "_ENTRIES_IN_A_PART", 10**6)
    assert in_parts == score(objects, found, 300)
    assert 0.1 < in_parts["AP"] < 0.9
