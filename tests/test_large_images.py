"""From a folder of images to predictions, with every pixel kept and the network in tiles."""

import json

import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image
from support import commands, datasets, jobs, prepared, reference_resnet, tiny

import official_revnet
from official_revnet import InputError
from official_revnet.data import features, records
from official_revnet.files import image_files
from official_revnet.garden.config import loading
from official_revnet.training import gradient_check

TILE, SIZE, MARK = 330, (520, 90), 24


def scene(seed, mark_at=None, size=SIZE):
    image = datasets.noisy((110, 110, 110), size, seed)
    if mark_at:
        image.paste((255, 0, 0), (*mark_at, mark_at[0] + MARK, mark_at[1] + MARK))
    return image


def write_source(root):
    for index in range(10):
        size = (SIZE[0] - index, SIZE[1])
        datasets.put(root / f"clean/{index}.png", scene(index, size=size))
        datasets.put(root / f"marked/{index}.png", scene(10 + index, (20 + 50 * index, 30), size))


@pytest.fixture(scope="session")
def source(once):
    return once("marks", write_source)


@pytest.fixture(scope="session")
def weights(once):
    tensors = reference_resnet.generate((1, 1, 1, 1))
    return once("short_resnet", lambda folder: reference_resnet.save(folder, tensors))


@pytest.fixture(scope="session")
def data(once, source, weights):
    def prepare(out):
        official_revnet.prepare(source, out, pretrained=weights, tile_size=TILE)

    return once("whole_images", prepare)


@pytest.fixture(scope="session")
def run(once, data):
    def train(out):
        jobs.train(data, tiny.steps(60, rate=0.01), model_dir=out)

    return once("whole_images_run", train)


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
        np.testing.assert_array_equal(one.image, Image.open(source / one.name))
    assert len(written) == 20


def test_the_run_learns_and_every_way_to_score_it_agrees(run, data, source, tmp_path):
    assert commands.metrics(run)["accuracy"] == 1
    for images, flags in ((data, {}), (source, {"tile_size": 0})):
        assert official_revnet.evaluate(run, images, output_dir=tmp_path, **flags)["accuracy"] == 1


def test_a_model_and_its_export_take_any_size_with_or_without_tiles(run, tmp_path):
    official_revnet.export(run, tmp_path / "saved")
    images = [scene(50, (600, 300), (700, 401)), scene(51, size=(60, 50))]
    whole = official_revnet.load(run, tile_size=0)
    expected = whole.predict(images)
    assert [each[0].name for each in expected] == ["marked", "clean"]
    for model in map(official_revnet.load, (run, tmp_path / "saved")):
        for found, wanted in zip(model.predict(images), expected, strict=True):
            assert found[0].label == wanted[0].label
            assert found[0].score == pytest.approx(wanted[0].score, abs=1e-5)
        np.testing.assert_allclose(model.embed(images), whole.embed(images), atol=1e-5)
    files = [
        datasets.put(tmp_path / f"{i}.png", each).read_bytes() for i, each in enumerate(images)
    ]
    signature = tf.saved_model.load(str(tmp_path / "saved")).signatures["image_bytes"]
    best = signature(tf.constant(files))["probs"].numpy().max(1)
    np.testing.assert_allclose(best, [each[0].score for each in expected], atol=1e-5)
    with pytest.raises(InputError, match="an export, whose tiles are fixed"):
        official_revnet.load(tmp_path / "saved", tile_size=0)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_formats_without_tiles_are_refused_with_the_reason(run, name, tmp_path):
    with pytest.raises(InputError, match=r"bounded memory. Export a SavedModel"):
        official_revnet.export(run, tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_the_heat_map_shows_where_the_mark_is(run, tmp_path):
    image = scene(60, (500, 290), (700, 400))
    flags = ("--heat_map", "--json", f"--output_dir={tmp_path}")
    result = commands.revnet("predict", run, datasets.put(tmp_path / "a.png", image), *flags)
    picture = Image.open(json.loads(result.succeeded().out)[0]["picture"])
    redness = np.asarray(picture, int)[..., 0] - np.asarray(image, int)[..., 0]
    rows, columns = np.nonzero(redness > 0.6 * redness.max())
    assert redness.max() > 60
    assert abs(columns.mean() - 512) < 48 and abs(rows.mean() - 302) < 48


def test_another_classifier_gives_the_same_in_tiles(photo_run):
    image = datasets.noisy(datasets.COLOURS["red"], (80, 76), 0)
    own, tiled = (official_revnet.load(photo_run, tile_size=size) for size in (None, 1024))
    assert tiled.predict(image)[0][0].score == pytest.approx(own.predict(image)[0][0].score, 1e-2)
    assert tiled.embed(image).shape == own.embed(image).shape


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
def test_prepare_refuses_tiles_that_cannot_work(flags, message, source, weights, tmp_path):
    with pytest.raises(InputError, match=message):
        flags = {"pretrained": weights, "tile_size": TILE} | flags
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
    file = datasets.put(tmp_path / f"a.{kind}", scene(0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert image_files.read(file).size == image_files.upright_size(file) == SIZE
    assert Image.MAX_IMAGE_PIXELS == 100
