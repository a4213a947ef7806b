"""What `prepare --init` takes from a run, and what it changes."""

from pathlib import Path

import pytest
import tensorflow as tf
import yaml
from support import commands, datasets, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.data import preparation
from official_revnet.data.recipes.recipe_options import Origin
from official_revnet.runs import model_dirs
from official_revnet.training import adopting


def prepare_from(revnet, generate, task, folder):
    """Returns the `revnet:` block and the learning rate. The run's checkpoint is a placeholder."""
    (run := folder / "run").mkdir()
    config = loading.load("revnet_imagenet", [], commands.nested({tiny.REVNET: revnet}))
    model_dirs.write(str(run), "revnet_imagenet", config.as_dict(), None)
    tf.train.CheckpointManager(tf.train.Checkpoint(x=tf.Variable(0.0)), run, 1).save(1)
    origin = Origin(**adopting.read_network_settings(run, print))
    request = preparation.Request(task=task, init=origin)
    preparation.prepare(generate(folder / "source"), folder / "data", request)
    written = yaml.safe_load(Path(folder, "data/experiment.yaml").read_text())
    schedule = written["trainer"]["optimizer_config"]["learning_rate"]["cosine"]
    return written["task"]["model"]["backbone"]["revnet"], schedule["initial_learning_rate"]


@pytest.mark.parametrize(
    ("generate", "task", "rate"),
    [
        (datasets.class_folders, None, 0.0003),
        (lambda folder: datasets.voc(folder, 12), "detection", 0.0001),
    ],
    ids=["classifier", "detector"],
)
def test_frozen_norms_stay_frozen_and_get_short_steps(generate, task, rate, tmp_path):
    frozen = {"layout": "resnet", "bn_trainable": False}
    revnet, actual_rate = prepare_from(frozen, generate, task, tmp_path)
    assert revnet.items() >= frozen.items()
    assert actual_rate == rate


@pytest.mark.parametrize(("layout", "bn_trainable"), [("rewired", True), ("resnet", False)])
def test_a_small_batch_freezes_the_norms_unless_the_run_is_rewired(layout, bn_trainable, tmp_path):
    revnet, _ = prepare_from({"layout": layout}, datasets.voc, "detection", tmp_path)
    assert (revnet["layout"], revnet.get("bn_trainable", True)) == (layout, bn_trainable)
