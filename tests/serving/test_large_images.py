"""From a folder of images to predictions, with every pixel kept and the network in tiles."""

import json
import shutil

import cv2
import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image
from support import commands, datasets, jobs, prepared, serving, tiny
from support.datasets import MARKED_SIZE as SIZE
from support.tiled_runs import CLASSIFIERS_TILE as TILE

import official_revnet
from official_revnet import InputError
from official_revnet.config import loading
from official_revnet.data import features, records
from official_revnet.images import image_files
from official_revnet.training import gradient_check


@pytest.fixture
def source(once):
    return once("marks", datasets.marks)


@pytest.fixture
def data(tiled_classifier):
    return tiled_classifier.data


@pytest.fixture
def run(tiled_classifier):
    return tiled_classifier.run


def test_prepare_keeps_every_pixel_and_writes_a_recipe_for_tiles(data, source):
    task = yaml.safe_load((data / "experiment.yaml").read_text())["task"]
    revnet = task["model"]["backbone"]["revnet"]
    assert (revnet["tile_size"], revnet["bn_trainable"], revnet["layout"]) == (
        TILE,
        False,
        "resnet",
    )
    assert task["model"]["input_size"] == [SIZE[1], SIZE[0], 3]
    assert task["train_data"]["global_batch_size"] == 2 and not task["train_data"]["aug_crop"]
    for one in (written := prepared.written(data)):
        np.testing.assert_array_equal(
            one.image, np.round(cv2.imread(source / one.name, -1)[..., ::-1] * (255 / 4095))
        )
    assert len(written) == 20


def test_the_run_learns_and_every_way_to_score_it_agrees(run, data, source, tmp_path):
    assert commands.metrics(run)["accuracy"] == 1
    for images, flags in ((data, {}), (source, {"tile_size": 0})):
        assert official_revnet.evaluate(run, images, output_dir=tmp_path, **flags)["accuracy"] == 1


def test_a_model_and_its_export_take_any_size_with_or_without_tiles(run, exported, tmp_path):
    saved = exported(run, "saved")
    images = [datasets.marked(50, (600, 300), (700, 401)), datasets.marked(51, size=(60, 50))]
    whole = official_revnet.load(run, tile_size=0)
    expected = whole.predict(images)
    assert [each[0].name for each in expected] == ["marked", "clean"]
    for model in map(official_revnet.load, (run, saved)):
        for found, wanted in zip(model.predict(images), expected, strict=True):
            assert found[0].label == wanted[0].label
            assert found[0].score == pytest.approx(wanted[0].score, abs=1e-5)
        np.testing.assert_allclose(model.embed(images), whole.embed(images), atol=1e-5)
    files = [
        datasets.put(tmp_path / f"{i}.png", each).read_bytes() for i, each in enumerate(images)
    ]
    signature = tf.saved_model.load(str(saved)).signatures["image_bytes"]
    best = signature(tf.constant(files))["probs"].numpy().max(1)
    np.testing.assert_allclose(best, [each[0].score for each in expected], atol=1e-5)
    with pytest.raises(InputError, match="an export, whose tiles are fixed"):
        official_revnet.load(saved, tile_size=0)


def test_onnx_takes_any_size_and_tflite_is_refused_with_the_reason(run, exported, tmp_path):
    images = [datasets.marked(50, (300, 200), (386, 314)), datasets.marked(51, size=(60, 50))]
    expected, actual = (
        official_revnet.load(x).predict(images) for x in (run, exported(run, "a.onnx"))
    )
    for found, wanted in zip(actual, expected, strict=True):
        assert (found[0].label, found[0].score) == (
            wanted[0].label,
            pytest.approx(wanted[0].score, abs=1e-4),
        )

    with pytest.raises(
        InputError, match=r"a TFLite file cannot. Export NAME.onnx, or a SavedModel"
    ):
        official_revnet.export(run, tmp_path / "model.tflite")
    assert not any(tmp_path.iterdir())


def test_records_that_were_scaled_down_are_not_scored(run, source, tmp_path):
    shrunken = official_revnet.prepare(source, tmp_path / "data", image_size=64)
    with pytest.raises(InputError, match=r"scaled down.*Give the folder of original images"):
        official_revnet.evaluate(run, shrunken, output_dir=tmp_path)


def test_the_heat_map_shows_where_the_mark_is(run, revnet, tmp_path):
    image = datasets.marked(60, (500, 290), (700, 400))
    flags = ("--heat_map", "--json", f"--output_dir={tmp_path}")
    result = revnet("predict", run, datasets.put(tmp_path / "a.png", image), *flags)
    picture = Image.open(json.loads(result.succeeded().out)[0]["picture"])
    redness = np.asarray(picture, int)[..., 0] - np.asarray(image, int)[..., 0]
    rows, columns = np.nonzero(redness > 0.6 * redness.max())
    assert redness.max() > 60
    assert abs(columns.mean() - 512) < 48 and abs(rows.mean() - 302) < 48


def test_another_classifier_gives_the_same_in_tiles(photo_run, tmp_path):
    run, tile = shutil.copytree(photo_run, tmp_path / "run"), 520
    params = yaml.safe_load((run / "params.yaml").read_text())
    params["task"]["model"]["input_size"] = [40, 3 * tile, 3]  # That takes several windows.
    (run / "params.yaml").write_text(yaml.safe_dump(params))
    (run / "revnet.json").write_text(
        '{"format": 1, "experiment": "revnet_imagenet", "class_names": null}'
    )
    image = np.random.default_rng(0).integers(0, 256, [40, 3 * tile, 3], np.uint8)

    own, tiled = (official_revnet.load(run, tile_size=size) for size in (None, tile))

    assert tiled.predict(image)[0][0].score == pytest.approx(own.predict(image)[0][0].score, 1e-5)
    np.testing.assert_allclose(tiled.embed(image), own.embed(image), atol=1e-5)


def test_a_rerun_may_change_the_tiles_but_not_the_pooling(run, photo_run):
    with pytest.raises(InputError, match=r"task.model.pooling: max there, average here"):
        jobs.train(run, {"task.model.pooling": "average"})
    with pytest.raises(InputError, match=r"task.model.pooling: average there, max here"):
        jobs.train(photo_run, {"task.model.pooling": "max"})
    assert f"tile_size: {TILE} -> 400" in jobs.train(run, {f"{tiny.REVNET}.tile_size": 400})


def test_check_compares_tiles_with_the_whole_of_a_part(data):
    changes = commands.nested({"task.model.input_size": [400, 2000, 3]})
    config = loading.load("revnet_imagenet", [str(data / "experiment.yaml")], changes)
    result = gradient_check.compare(config, None, print)
    assert result.part[2] < result.part[0] == result.part[1] < 400
    assert 0 < result.degrees < 0.05


def test_init_takes_a_run_on_small_images_into_tiles(photo_run, source, tmp_path):
    out = official_revnet.prepare(source, tmp_path / "out", init=photo_run, tile_size=1024)
    task = yaml.safe_load((out / "experiment.yaml").read_text())["task"]
    revnet = task["model"]["backbone"]["revnet"]
    assert (revnet["tile_size"], revnet["bn_trainable"], revnet["layout"]) == (1024, False, "paper")
    assert task["init_checkpoint"] and task["model"]["input_size"] == [SIZE[1], SIZE[0], 3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"pretrained": None}, "Add --pretrained. Or first train on small images.*--init"),
        ({"tile_size": 100}, r"smallest tile_size that works is \d+"),
        ({"image_size": 64}, "--image_size scales"),
    ],
)
def test_prepare_refuses_tiles_that_cannot_work(flags, message, source, short_resnet, tmp_path):
    with pytest.raises(InputError, match=message):
        flags = {"pretrained": short_resnet, "tile_size": TILE} | flags
        official_revnet.prepare(source, tmp_path / "out", **flags)
    assert not any(tmp_path.iterdir())


def test_a_jpeg_that_tensorflow_would_refuse_is_stored_as_a_png(monkeypatch, tmp_path):
    monkeypatch.setattr(features, "_MOST_JPEG_PIXELS", 80 * 76 - 1)
    out = prepared.prepare(datasets.class_folders(tmp_path / "photos"), keep_size=True)
    assert {values["image/format"][0] for values in records.read(out, "train")} == {b"png"}
    task = yaml.safe_load((out / "experiment.yaml").read_text())["task"]
    assert task["train_data"]["decode_jpeg_only"] is False


@pytest.mark.parametrize("kind", ["jpg", "png", "tif"])
def test_pillows_own_limit_does_not_apply_and_is_left_as_it_was(kind, monkeypatch, tmp_path):
    file = datasets.put(tmp_path / f"a.{kind}", datasets.marked(0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert serving.read(file).size == image_files.upright_size(file) == SIZE
    assert Image.MAX_IMAGE_PIXELS == 100
