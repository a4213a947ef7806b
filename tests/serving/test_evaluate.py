"""`revnet evaluate` gives training's own scores, and pycocotools' on the whole of the data."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import commands, datasets

from official_revnet.data.annotated import Object
from official_revnet.serving.evaluation import scorers
from official_revnet.serving.evaluation.coco_scores import CocoScores, corner_and_size
from official_revnet.serving.findings import Finding


@pytest.mark.parametrize(
    ("run", "data", "flags", "names"),
    [
        ("photo_run", "photo_data", [], ["accuracy", "top_3_accuracy"]),
        ("retinanet_run", "box_data", [], ["AP", "AP50", "APs", "APl", "ARmax100"]),
        ("maskrcnn_run", "object_data", [], ["AP", "AP75", "mask_AP", "mask_AP50"]),
        ("deeplab_run", "mask_data", ["--split=train"], ["mean_iou", "iou/2"]),
    ],
)
def test_it_agrees_with_training(run, data, flags, names, request, tmp_path):
    run, data = request.getfixturevalue(run), request.getfixturevalue(data)
    before, expected = commands.snapshot(run), commands.metrics(run)

    result = commands.revnet("evaluate", run, data, "--json", *flags, cwd=tmp_path).succeeded()

    scores = json.loads(result.out)
    for name in ("step", "examples", *names):
        assert scores[name] == pytest.approx(expected[name], abs=0.005), name
    assert all(each["count"] and each["recall"] > 0.5 for each in scores["classes"])
    assert commands.snapshot(run) == before
    for name in ("confusion_matrix.png", "worst_mistakes.jpg"):
        assert np.ptp(Image.open(tmp_path / "evaluation" / name).convert("L")) > 100


def test_classes_are_matched_by_name_and_mistakes_are_shown(photo_export, tmp_path):
    source = datasets.class_folders(tmp_path / "source", per_class=4)
    (source / "blue/0.jpg").rename(source / "red/wrong.jpg")
    shutil.rmtree(source / "blue")  # The source's labels are now one less than the model's.

    text = commands.revnet("evaluate", photo_export, source, cwd=tmp_path).succeeded().out

    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert rows["green"] == ["4", "1.000", "1.000"]
    assert rows["red"] == ["5", "1.000", "0.800"]
    assert "9 examples at step 80 | accuracy 0.8889" in text
    sheet = np.asarray(Image.open(tmp_path / "evaluation/worst_mistakes.jpg"))
    np.testing.assert_allclose(sheet[:200, :200].mean((0, 1)), datasets.COLOURS["blue"], atol=8)
    (source / "red").rename(source / "crimson")
    commands.revnet("evaluate", photo_export, source).refused("'crimson', which the model lacks")


def test_a_source_with_boxes_alone_scores_the_boxes(maskrcnn_run, photo_data, tmp_path):
    source = datasets.voc(tmp_path / "source", count=4)
    scores = json.loads(commands.revnet("evaluate", maskrcnn_run, source, "--json").succeeded().out)
    assert scores["AP"] == pytest.approx(commands.metrics(maskrcnn_run)["AP"], abs=0.005)
    assert "mask_AP" not in scores
    commands.revnet("evaluate", maskrcnn_run, photo_data).refused("has labels for a classifier")


def test_scores_by_image_equal_those_of_pycocotools_on_all_at_once():
    random, ours, truth, guesses = np.random.default_rng(0), CocoScores(of_masks=False), [], []
    for image in range(30):
        corners = random.uniform(0, 100, (random.integers(0, 6), 2))
        boxes = np.hstack([corners, corners + random.uniform(10, 130, corners.shape)])
        objects = [
            Object(
                int(random.integers(1, 4)), box, np.prod(box[2:] - box[:2]), image % 7 == 0, None
            )
            for box in boxes
        ]
        found = [
            Finding(label, "", random.uniform(), tuple(each.box + random.uniform(-4, 4, 4)))
            for each in objects
            for label in (each.label, int(random.integers(1, 5)))
        ]
        ours.add([Object(**vars(each) | {"box": tuple(each.box)}) for each in objects], found)
        for things, entries in ((objects, truth), (found, guesses)):
            entries += [
                {"image_id": image, "category_id": x.label, "bbox": corner_and_size(x.box)}
                | {"iscrowd": getattr(x, "is_crowd", 0), **vars(x), "id": len(entries) + n + 1}
                for n, x in enumerate(things)
            ]
    data = COCO()
    data.dataset = {"info": {}, "images": [{"id": n} for n in range(30)], "annotations": truth}
    data.dataset["categories"] = [{"id": n} for n in range(5)]
    data.createIndex()
    whole = COCOeval(data, data.loadRes(guesses), "bbox")
    for step in (whole.evaluate, whole.accumulate, whole.summarize):
        step()

    assert [row[row >= 0].mean() for row in ours.by_class(5)] == pytest.approx(whole.stats)


def test_boxes_pair_with_their_own_class_first_and_crowds_do_not_count():
    here, there, elsewhere = (0, 0, 9, 9), (20, 0, 29, 9), (40, 0, 49, 9)
    truth = [(1, here, False), (2, there, False), (1, elsewhere, True), (2, (0, 50, 9, 59), False)]
    guesses = [(2, here), (1, here), (1, there), (1, elsewhere)]
    pairs = scorers._paired(
        [Object(label, box, 81, is_crowd, None) for label, box, is_crowd in truth],
        [Finding(label, "", 0.9, box) for label, box in guesses],
    )
    assert sorted(pairs) == [(0, 2), (1, 1), (2, 0), (2, 1)]
