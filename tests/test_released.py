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
from released import make
from support import commands, tiny

from official_revnet import RevBlock, RevNet  # noqa: F401 (They register their classes.)
from official_revnet.garden.storage import model_dirs

ARCHIVES = sorted((commands.ROOT / "tests/released").glob("format_*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in [*tmp_path.rglob("*.yaml"), *tmp_path.rglob("checkpoint")]:
        path.write_text(path.read_text().replace(str(make.ORIGIN), str(tmp_path)))
    return tmp_path


def test_every_format_has_its_files():
    assert len(ARCHIVES) == model_dirs.FORMAT


@pytest.mark.parametrize("name", make.MODELS)
def test_predictions_are_unchanged(name, stored):
    arguments = (stored / name, stored / "image.png", "--json", "--threshold=0")
    (result,) = json.loads(commands.revnet("predict", *arguments).succeeded().out)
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

    result = commands.train(experiment, run, changes, f"--config_file={run}/params.yaml")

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
    changes = {**tiny.four_stages(), **tiny.steps(1)}
    commands.train(experiment, stored / "new", changes, config).succeeded()
    assert commands.metrics(stored / "new")["examples"] == examples


@pytest.mark.parametrize(
    "name", ["revnet", "reversible_layer", "rev_block_tf_keras", "rev_block_keras3"]
)
def test_keras_files_give_the_same_outputs_and_train(name, stored):
    model = (keras if "keras3" in name else tf_keras).models.load_model(stored / f"{name}.keras")
    inputs, *expected = np.load(stored / f"{name}.npz").values()
    with tf.GradientTape() as tape:
        outputs = tf.nest.flatten(model(inputs))
    for now, then in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-4)
    assert all(grad is not None for grad in tape.gradient(outputs, model.trainable_weights))


def test_the_modules_that_keras_files_name_still_hold_their_classes(stored):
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
