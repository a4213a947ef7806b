"""`revnet evaluate` gives training's own scores, and says what a reader must know of them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import commands, datasets, jobs, prepared

import official_revnet
from official_revnet.errors import InputError
from official_revnet.labels import box_scorer
from official_revnet.shapes.objects import Detection, Object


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
    assert rows["green"] == ["4", *["1.000"] * 5]
    assert rows["red"][:4] == ["5", "1.000", "0.800", "0.889"]
    assert "9 examples at step 80 | accuracy 0.8889 (0.56 to 0.98)" in text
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
    datasets.class_folders(source / "train", per_class=1, size=(70, 70))  # Too few to hold out.
    datasets.class_folders(source / "test", per_class=2, size=(78, 76))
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


def test_a_folder_that_prepare_split_is_scored_without_its_training_images(
    photo_run, photo_export, photo_data, tmp_path
):
    source = datasets.class_folders(tmp_path / "photos")

    def scored(model, images=source, **flags):
        scores = official_revnet.evaluate(model, images, output_dir=tmp_path, **flags)
        return scores["split"], scores["examples"], " ".join(scores["notes"])

    for model in (photo_run, photo_export):
        assert scored(model) == scored(model, split="val") == ("val", 6, "")
        assert scored(model, split="train") == ("train", 24, "")

    # Photos are added and renamed, so only their bytes tell which ones were learnt.
    datasets.put(source / "red/new.jpg", datasets.noisy(datasets.COLOURS["red"], (80, 76), 99))
    for path in [*source.glob("blue/*")]:
        path.rename(path.with_stem(f"renamed {path.stem}"))
    assert scored(photo_run) == (None, 7, "Images that the model has trained on are left out: 24.")
    assert "does not record which images it has trained on" in scored(photo_export)[2]
    assert not any(b"learnt" in text for text in commands.snapshot(photo_export).values())

    held_out = {each.name for each in prepared.written(photo_data, "val")} | {"red/new.jpg"}
    again = prepared.prepare(source, seed=2)
    new = held_out & {x.name.replace("renamed ", "") for x in prepared.written(again, "val")}
    assert 0 < len(new) == scored(photo_run, again)[1] < 6

    for name in held_out:
        (source / name.replace("blue/", "blue/renamed ")).unlink()
    with pytest.raises(InputError, match=r"trained on all 24 images.*--split=train"):
        scored(photo_run)


def test_beside_a_test_split_val_is_held_out_and_test_is_scored(photo_run, tmp_path):
    datasets.class_folders(tmp_path / "source/train", size=(70, 70))
    datasets.class_folders(tmp_path / "source/test", per_class=2, size=(78, 76))
    data, summary = prepared.described(tmp_path / "source")

    assert prepared.counts(data) == {"train": 27, "val": 3, "test": 6}
    assert "10% of train is held out as val" in summary
    assert f"{data}/val-" in (data / "experiment.yaml").read_text()
    for images in (data, tmp_path / "source"):
        scores = official_revnet.evaluate(photo_run, images, output_dir=tmp_path)
        assert (scores["split"], scores["examples"], scores["notes"]) == ("test", 6, [])


def test_records_that_were_scaled_down_for_a_smaller_model_are_refused(photo_run, tmp_path):
    data = prepared.prepare(datasets.class_folders(tmp_path / "photos", 2, (90, 90)), image_size=16)
    with pytest.raises(
        InputError, match=r"scaled down, and the model takes 64x64.*original images"
    ):
        official_revnet.evaluate(photo_run, data, output_dir=tmp_path)


def test_a_class_that_no_pixel_has_is_not_in_the_mean_iou(deeplab_run, mask_data, tmp_path):
    for index in range(4):  # Each image is cut down to its blue object.
        image, mask, objects = datasets.scene(index)
        left = 48 * [name for name, _ in objects].index("blue")
        for split, width in (("train", 47), ("val", 48)):
            for folder, each in (("images", image), ("masks", mask)):
                part = each.crop((left, 0, left + width, 64))
                datasets.put(tmp_path / f"source/{split}/{folder}/{index}.png", part)
    data = prepared.prepare(tmp_path / "source")
    (data / "classes.txt").write_text((mask_data / "classes.txt").read_text())
    run = shutil.copytree(deeplab_run, tmp_path / "run")
    jobs.train(run, {"task.validation_data.input_path": f"{data}/val-*"}, mode="eval")

    of_evaluate = official_revnet.evaluate(deeplab_run, data, output_dir=tmp_path)

    for scores in (commands.metrics(run), of_evaluate):
        assert (scores["iou/2"], scores["classes_absent"]) == (-1, 1)
        assert scores["mean_iou"] == pytest.approx((scores["iou/0"] + scores["iou/1"]) / 2)
        assert scores["mean_iou"] > 0.7


def test_boxes_pair_with_their_own_class_first_and_crowds_do_not_count():
    here, there, elsewhere = (0, 0, 9, 9), (20, 0, 29, 9), (40, 0, 49, 9)
    truth = [(1, here, False), (2, there, False), (1, elsewhere, True), (2, (0, 50, 9, 59), False)]
    guesses = [(2, here), (1, here), (1, there), (1, elsewhere)]
    pairs = box_scorer._paired(
        [Object(label, box, 81, is_crowd, None) for label, box, is_crowd in truth],
        [Detection(label, 0.9, box) for label, box in guesses],
    )
    assert sorted(each[:2] for each in pairs) == [(0, 2), (1, 1), (2, 0), (2, 1)]
