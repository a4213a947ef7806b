"""`revnet evaluate` gives training's own scores, and says what a reader must know of them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import commands, datasets, prepared

import official_revnet
from official_revnet.errors import InputError
from official_revnet.files.record_labels import Object
from official_revnet.garden.scoring.detections import Detection
from official_revnet.serving.evaluation import scorers


@pytest.mark.parametrize(
    ("run", "data", "flags", "names"),
    [
        ("photo_run", "photo_data", [], ["accuracy", "top_3_accuracy"]),
        ("retinanet_run", "box_data", [], ["AP", "AP50", "APs", "APl", "ARmax100"]),
        ("maskrcnn_run", "object_data", [], ["AP", "AP75", "mask_AP", "mask_AP50"]),
        ("deeplab_run", "mask_data", ["--split=train"], ["mean_iou", "iou/2"]),
    ],
)
def test_it_agrees_with_training(run, data, flags, names, request, revnet, tmp_path):
    run, data = request.getfixturevalue(run), request.getfixturevalue(data)
    before, expected = commands.snapshot(run), commands.metrics(run)

    result = revnet("evaluate", run, data, "--json", *flags).succeeded()

    scores = json.loads(result.out)
    # A segmenter's labels are resized by another library than in training.
    tolerance = 0.005 if "mean_iou" in names else 1e-6
    for name in ("step", "examples", *names):
        assert scores[name] == pytest.approx(expected[name], abs=tolerance), name
    assert scores["notes"] == []
    assert all(each["count"] and each["recall"] > 0.5 for each in scores["classes"])
    assert commands.snapshot(run) == before
    for name in ("confusion_matrix.png", "worst_mistakes.jpg"):
        assert np.ptp(Image.open(tmp_path / "evaluation" / name).convert("L")) > 100


def test_classes_are_matched_by_name_and_mistakes_are_shown(photo_export, revnet, tmp_path):
    source = datasets.class_folders(tmp_path / "source", per_class=4)
    (source / "blue/0.jpg").rename(source / "red/wrong.jpg")
    shutil.rmtree(source / "blue")  # The source's labels are now one less than the model's.

    text = revnet("evaluate", photo_export, source).succeeded().out

    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert rows["green"] == ["4", "1.000", "1.000"]
    assert rows["red"] == ["5", "1.000", "0.800"]
    assert "9 examples at step 80 | accuracy 0.8889" in text
    sheet = np.asarray(Image.open(tmp_path / "evaluation/worst_mistakes.jpg"))
    np.testing.assert_allclose(sheet[:200, :200].mean((0, 1)), datasets.COLOURS["blue"], atol=8)
    (source / "red").rename(source / "crimson")
    revnet("evaluate", photo_export, source).refused("'crimson', which the model lacks")


def test_a_source_with_boxes_alone_scores_the_boxes(maskrcnn_run, photo_data, tmp_path):
    source = datasets.voc(tmp_path / "source", count=4)
    scores = official_revnet.evaluate(maskrcnn_run, source, output_dir=tmp_path)
    assert scores["AP"] == pytest.approx(commands.metrics(maskrcnn_run)["AP"], abs=0.005)
    assert "mask_AP" not in scores
    with pytest.raises(InputError, match="has labels for a classifier"):
        official_revnet.evaluate(maskrcnn_run, photo_data, output_dir=tmp_path)


def test_the_limit_on_boxes_is_printed_with_the_ceiling_that_it_sets(
    maskrcnn_run, revnet, tmp_path
):
    source = datasets.voc(tmp_path / "source", count=1)
    nine = [("red", (10 * index, 0, 10 * index + 9, 9)) for index in range(9)]
    (source / "Annotations/0.xml").write_text(datasets.voc_xml(nine))
    text = revnet("evaluate", maskrcnn_run, source).succeeded().out
    assert "| up to 8 boxes an image\nnote: An image has 9 objects, but at most 8 boxes" in text


def test_a_test_split_that_chose_the_checkpoint_is_named(photo_run, photo_data, revnet, tmp_path):
    source = tmp_path / "source"
    datasets.class_folders(source / "train", per_class=3, size=(70, 70))
    datasets.class_folders(source / "test", per_class=2)
    data, run = prepared.prepare(source), shutil.copytree(photo_run, tmp_path / "run")
    params = run / "params.yaml"
    params.write_text(params.read_text().replace(f"{photo_data}/val-", f"{data}/test-"))
    note = "note: The test split of 6 images also chose this checkpoint"

    assert note in revnet("evaluate", run, data).succeeded().out

    model = official_revnet.export(run, tmp_path / "a.onnx")
    for images in (source, source / "test"):
        assert note in revnet("evaluate", model, images).succeeded().out
    for other in ([model, data, "--split=train"], [photo_run, data]):
        assert "note:" not in revnet("evaluate", *other).succeeded().out


def test_boxes_pair_with_their_own_class_first_and_crowds_do_not_count():
    here, there, elsewhere = (0, 0, 9, 9), (20, 0, 29, 9), (40, 0, 49, 9)
    truth = [(1, here, False), (2, there, False), (1, elsewhere, True), (2, (0, 50, 9, 59), False)]
    guesses = [(2, here), (1, here), (1, there), (1, elsewhere)]
    pairs = scorers._paired(
        [Object(label, box, 81, is_crowd, None) for label, box, is_crowd in truth],
        [Detection(label, 0.9, box) for label, box in guesses],
    )
    assert sorted(pairs) == [(0, 2), (1, 1), (2, 0), (2, 1)]
