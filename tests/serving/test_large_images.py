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
from official_revnet.images import image_files, image_sources
from official_revnet.scanning import surveys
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
    assert task["model"]["scans"] and task["model"]["fits_head"] and task["model"]["turns_images"]
    assert task["train_data"]["aug_rand_hflip"] and not task["train_data"]["aug_crop"]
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


def test_a_clean_image_is_not_red(run, revnet, tmp_path):
    image = datasets.marked(61)
    flags = ("--heat_map", "--json", f"--output_dir={tmp_path}")
    result = revnet("predict", run, datasets.put(tmp_path / "a.png", image), *flags)
    picture = Image.open(json.loads(result.succeeded().out)[0]["picture"])
    drawn, plain = (np.asarray(each.reduce(8), int)[..., 0] for each in (picture, image))
    assert (drawn - plain).max() < 15


def test_the_evidence_and_the_best_places_are_where_the_mark_is(run, exported):
    image, model = datasets.marked(60, (500, 290), (701, 400)), official_revnet.load(run)
    cell = 2 ** yaml.safe_load((run / "params.yaml").read_text())["task"]["model"]["level"]
    (marked, clean), evidence = model.predict(image)[0], model.heat_map(image)

    assert evidence.dtype == np.float32 and evidence.shape == (-(-400 // cell), -(-701 // cell))
    assert all(abs(x - 512) < 48 and abs(y - 302) < 48 for x, y, _ in marked.places)
    at_places = [evidence[int(y // cell), int(x // cell)] for x, y, _ in marked.places]
    assert at_places == [each.evidence for each in marked.places] == sorted(evidence.flat)[:-5:-1]
    logits = [np.mean([place.evidence for place in each.places]) for each in (marked, clean)]
    assert marked.score == pytest.approx(1 / (1 + np.exp(logits[1] - logits[0])), abs=1e-5)
    assert marked.as_json()["places"][0]["x"] == marked.places[0].x
    other = official_revnet.load(exported(run, "saved")).heat_map(image, "clean")
    np.testing.assert_allclose(other, model.heat_map(image, clean.label), atol=1e-4)
    assert other.max() == pytest.approx(clean.places[0].evidence, abs=1e-4)
    for images, label, message in (
        (image, "dirty", "one of `class_names`"),
        (image, 2, "a number below 2"),
        ([image, image], 0, "takes one image"),
    ):
        with pytest.raises(InputError, match=message):
            model.heat_map(images, label)


def test_blank_places_are_left_out_alike_in_every_format(run, exported, revnet, tmp_path):
    slide = Image.new("RGB", (1100, 500), "white")
    slide.paste(datasets.marked(60, (20, 30), (90, 80)), (3, 5))
    images = [slide, Image.new("RGB", (400, 90), "white")]
    result = revnet("predict", run, datasets.put(tmp_path / "a.png", slide), "--json")
    assert json.loads(result.succeeded().out)[0]["skipped_windows"] > 0.5
    expected = official_revnet.load(run, tile_size=0).predict(images)
    signature = tf.saved_model.load(str(exported(run, "saved"))).signatures["image_tensor"]
    for model in map(official_revnet.load, (run, exported(run, "a.onnx"))):
        for image, found, wanted in zip(images, model.predict(images), expected, strict=True):
            in_graph = signature(tf.constant(np.asarray(image)[None]))["probs"][0, wanted[0].label]
            assert [found[0].score, float(in_graph)] == pytest.approx(
                [wanted[0].score] * 2, abs=1e-4
            )


def test_a_slides_map_is_coarser_but_keeps_every_peak(run, monkeypatch):
    image, model = datasets.marked(60, (500, 290), (701, 400)), official_revnet.load(run)
    evidence = model.heat_map(image)
    monkeypatch.setattr(surveys, "_LONGEST_SIDE", -(-evidence.shape[1] // 3))
    survey = model._predictor.surveyor.survey(image_sources.Decoded(image))
    padded = np.pad(evidence, [(0, -x % 3) for x in evidence.shape], "edge")
    expected = padded.reshape(-1, 3, padded.shape[1] // 3, 3).max((1, 3))
    np.testing.assert_array_equal(survey.evidence[..., 1], expected)
    np.testing.assert_array_equal(model.heat_map(image), evidence)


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
    assert tiled.heat_map(image, 0).ndim == 2
    with pytest.raises(InputError, match="add --tile_size"):
        own.heat_map(image)


def test_a_rerun_may_change_the_tiles_but_not_the_pooling(run, photo_run):
    with pytest.raises(InputError, match=r"task.model.pooling: best there, average here"):
        jobs.train(run, {"task.model.pooling": "average"})
    with pytest.raises(InputError, match=r"task.model.pooling: average there, max here"):
        jobs.train(photo_run, {"task.model.pooling": "max"})
    assert f"tile_size: {TILE} -> 400" in jobs.train(run, {f"{tiny.REVNET}.tile_size": 400})


@pytest.mark.parametrize("scans", [True, False])
def test_check_compares_tiles_with_the_whole_of_a_part(data, scans):
    padded = {"task.model.input_size": [400, 2000, 3], "task.model.pad_to_input_size": True}
    names = "scans", "fits_head", "may_average", "turns_images"
    padded |= {f"task.model.{name}": False for name in names}
    changes = commands.nested({} if scans else padded)
    config = loading.load("revnet_imagenet", [str(data / "experiment.yaml")], changes)
    result = gradient_check.compare(config, None, print)
    assert result.part[2] < result.part[1] < 400
    assert result.part[0] == (SIZE[1] if scans else result.part[1])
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
