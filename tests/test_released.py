"""What each release stored still opens, predicts the same and resumes. See `released/make.py`."""

import importlib
import json
import re
import tarfile
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import yaml
from released import make, make_4797ca4, make_a2e0f75
from support import commands, in_process, jobs, tiny

from official_revnet import RevBlock, RevNet, keras3  # noqa: F401 (They register their classes.)
from official_revnet.files import stored_json
from official_revnet.images.pixel_scale import Pixels
from official_revnet.runs import checkpoints

# By release, its format and the archive of what it stored.
RELEASES = {
    "aeedd3e": (1, "format_1.tar.xz"),
    "4797ca4": (1, "format_1_4797ca4.tar.xz"),
    "a2e0f75": (1, "format_1_a2e0f75.tar.xz"),
}


def unpack(release, folder):
    with tarfile.open(commands.ROOT / "tests/released" / RELEASES[release][1]) as archive:
        archive.extractall(folder, filter="data")
    for path in [*folder.rglob("*.yaml"), *folder.rglob("checkpoint")]:
        path.write_text(path.read_text().replace(str(make.ORIGIN), str(folder)))
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpack("aeedd3e", tmp_path)


@pytest.fixture
def stored_by_second(tmp_path):
    return unpack("4797ca4", tmp_path)


def test_every_format_has_its_files():
    formats, names = zip(*RELEASES.values(), strict=True)
    assert set(formats) == set(range(1, stored_json.FORMAT + 1))
    assert set(names) == {path.name for path in commands.ROOT.glob("tests/released/*.tar.xz")}


@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(("aeedd3e", each) for each in make.MODELS),
        *(("4797ca4", each) for each in make_4797ca4.MODELS),
        *(("a2e0f75", each) for each in make_a2e0f75.IMAGES),
    ],
)
def test_predictions_are_unchanged(release, name, tmp_path):
    stored = unpack(release, tmp_path)
    image = make_a2e0f75.IMAGES[name] if release == "a2e0f75" else "image.png"
    arguments = (stored / name, stored / image, "--json", "--threshold=0")
    (result,) = json.loads(in_process.revnet("predict", *arguments).succeeded().out)
    expected = json.loads((stored / f"{name}.json").read_text())
    assert expected
    for now, then in zip(result["predictions"], expected, strict=True):
        assert (now["label"], now["name"]) == (then["label"], then["name"])
        assert now["score"] == pytest.approx(then["score"], abs=1e-4)
        assert now.get("box", []) == pytest.approx(then.get("box", []), abs=0.11)


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_a_run_resumes_with_all_its_state(name, stored):
    """The schedule has ended, so a step leaves the weights nearly as they were restored."""
    run = stored / name
    experiment = json.loads((run / "revnet.json").read_text())["experiment"]
    before = tf.train.load_checkpoint(str(run))
    changes = {"trainer.train_steps": 61, "trainer.max_to_keep": 2}

    result = in_process.train(experiment, run, changes, f"--config_file={run}/params.yaml")

    assert f"Restored {run}/ckpt-60" in result.succeeded().out
    after = tf.train.load_checkpoint(f"{run}/ckpt-61")
    assert after.get_variable_to_shape_map() == before.get_variable_to_shape_map()
    assert after.get_tensor("optimizer/iter/.ATTRIBUTES/VARIABLE_VALUE") == 61
    for key in before.get_variable_to_shape_map():
        if key.endswith("kernel/.ATTRIBUTES/VARIABLE_VALUE"):
            np.testing.assert_allclose(after.get_tensor(key), before.get_tensor(key), atol=1e-3)
    assert commands.metrics(run)["step"] == 61


@pytest.mark.parametrize(
    ("name", "experiment", "examples"),
    [("classifier", "revnet_imagenet", 6), ("detector", "retinanet_revnetfpn_coco", 4)],
)
def test_prepared_data_trains(name, experiment, examples, stored):
    config = f"--config_file={stored}/{name}_data/experiment.yaml"
    changes = {**tiny.steps(1), f"{tiny.REVNET}.backprop": "store"}
    changes |= tiny.SHORT_DETECTOR if name == "detector" else tiny.TWO_STAGES
    in_process.train(experiment, stored / "new", changes, config).succeeded()
    assert commands.metrics(stored / "new")["examples"] == examples


@pytest.mark.parametrize(
    ("name", "data", "step", "epochs"),
    [("fine_tuned", "fine_tuning_data", 30, 22), ("sliced", "data", 20, 88)],
)
def test_a_run_on_prepared_data_goes_on_with_its_settings(
    name, data, step, epochs, stored_by_second
):
    """One is pretrained, and its weights' file is gone. A budget has sliced the other's batches."""
    run, data = stored_by_second / name, stored_by_second / data
    params = (run / "params.yaml").read_text()
    shapes = tf.train.load_checkpoint(str(run)).get_variable_to_shape_map()
    accuracy = json.loads((run / "best/info.json").read_text())["accuracy"]

    assert f"already finished, at step {step}" in jobs.train(data, model_dir=run)
    assert (run / "params.yaml").read_text() == params
    assert commands.metrics(run)["accuracy"] == pytest.approx(accuracy)

    text = jobs.train(data, model_dir=run, epochs=epochs)

    assert f"Restored {run}/ckpt-{step}" in text
    assert checkpoints.steps_in(str(run)) == [step * 11 // 10]
    assert tf.train.load_checkpoint(str(run)).get_variable_to_shape_map() == shapes
    then, now = yaml.safe_load(params), yaml.safe_load((run / "params.yaml").read_text())
    backbones = [each["task"]["model"]["backbone"]["revnet"] for each in (then, now)]
    assert backbones[0].items() <= backbones[1].items()
    assert now["trainer"].get("accumulation_steps") == then["trainer"].get("accumulation_steps")
    assert json.loads((run / "best/info.json").read_text())["accuracy"] >= accuracy


@pytest.mark.parametrize("name", ["tiled", "pieces", "deep"])
def test_a_run_in_tiles_on_pieces_or_in_12_bits_goes_on_as_it_was(name, tmp_path):
    stored = unpack("a2e0f75", tmp_path)
    run, data = stored / name, stored / f"{name}_data"
    then, before = commands.metrics(run), tf.train.load_checkpoint(str(run))
    params, step = yaml.safe_load((run / "params.yaml").read_text()), then["step"]
    description = json.loads((run / "revnet.json").read_text())
    changes = json.loads((run / "history.json").read_text())["changes"]
    assert bool(changes) == (name == "deep")

    assert f"already finished, at step {step}" in jobs.train(data, model_dir=run)
    score = "AP" if name == "pieces" else "validation_loss"
    assert commands.metrics(run)[score] == pytest.approx(then[score], abs=1e-4)
    text = jobs.train(data, {"trainer.train_steps": step + 1}, model_dir=run)

    assert f"Restored {run}/ckpt-{step}" in text
    after = tf.train.load_checkpoint(f"{run}/ckpt-{step + 1}")
    assert after.get_variable_to_shape_map() == before.get_variable_to_shape_map()
    now = yaml.safe_load((run / "params.yaml").read_text())
    assert not now["task"]["model"].pop("averages_padding", False)
    assert (now["task"], now["runtime"]["mixed_precision_dtype"]) == (params["task"], None)
    rewritten = json.loads((run / "revnet.json").read_text())
    assert Pixels(**rewritten.pop("pixels") or {}) == Pixels(
        **description.pop("pixels", None) or {}
    )
    assert rewritten == dict.fromkeys(rewritten) | description | {"trained_in": str(run)}
    *earlier, extension = json.loads((run / "history.json").read_text())["changes"]
    assert (earlier, extension["step"]) == (changes, step)


def test_data_that_was_stored_scaled_down_trains(stored_by_second, tmp_path):
    jobs.train(stored_by_second / "data", jobs.SMALLEST, model_dir=tmp_path / "new", epochs=1)
    assert commands.metrics(tmp_path / "new")["examples"] == 6


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("aeedd3e", "revnet"),
        ("aeedd3e", "reversible_layer"),
        ("aeedd3e", "rev_block_tf_keras"),
        ("aeedd3e", "rev_block_keras3"),
        ("4797ca4", "keras3"),
        ("4797ca4", "keras3_frozen"),
    ],
)
def test_keras_files_give_the_same_outputs_and_train(release, name, tmp_path):
    stored = unpack(release, tmp_path)
    model = (keras if "keras3" in name else tf_keras).models.load_model(stored / f"{name}.keras")
    inputs, *expected = np.load(stored / f"{name}.npz").values()
    with tf.GradientTape() as tape:
        outputs = tf.nest.flatten(model(inputs))
    for now, then in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-4)
    assert all(grad is not None for grad in tape.gradient(outputs, model.trainable_weights))


def test_the_modules_that_keras_files_name_still_hold_their_classes(stored, stored_by_second):
    """`tf_keras` imports them by that name, for a user who has not imported this package."""
    named = set()
    for path in stored.glob("*.keras"):
        text = zipfile.ZipFile(path).read("config.json").decode()
        named |= set(
            re.findall(r'"module": "(official_revnet[\w.]+)", "class_name": "(\w+)"', text)
        )
    assert len(named) >= 4
    for module, name in named:
        assert hasattr(importlib.import_module(module), name)
