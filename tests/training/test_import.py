"""Runs that Model Garden's own trainer and RevNet wrote."""

import re
import shlex

import numpy as np
import pytest
import tensorflow as tf
from official.vision.modeling import classification_model
from official.vision.modeling.backbones import revnet as stock_revnet
from support import commands, in_process, jobs, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.errors import InputError
from official_revnet.serving import trained

SMALL = [("residual", 8, 2), ("residual", 16, 1)]
SHRINK = f"from official.vision.modeling.backbones import revnet; revnet.REVNET_SPECS[38] = {SMALL}"


@pytest.fixture(scope="module")
def garden_run(once, photo_data):
    """Narrowed to save time, so its params.yaml is then told of that."""
    changes = {**tiny.photos(photo_data, count=6), "task.model.norm_activation.activation": "swish"}
    del changes[f"{tiny.REVNET}.filters"], changes[f"{tiny.REVNET}.block_repeats"]

    def make(out):
        stock = {"program": "official.vision.train", "setup": SHRINK}
        commands.train("revnet_imagenet", out, changes, "--mode=train", **stock).succeeded()
        text = (out / "params.yaml").read_text()
        sizes = "model_id: 38\n        filters: [8, 16]\n        block_repeats: [2, 1]"
        (out / "params.yaml").write_text(text.replace("model_id: 38", sizes))

    return once("garden_run", make)


def test_an_imported_run_gives_its_logits_and_trains_on(garden_run, tmp_path, monkeypatch):
    monkeypatch.setitem(stock_revnet.REVNET_SPECS, 38, SMALL)
    backbone = stock_revnet.RevNet(38, activation="swish", norm_epsilon=1e-5)
    stock = classification_model.ClassificationModel(
        backbone, 3, add_head_batch_norm=True, norm_epsilon=1e-5
    )
    status = tf.train.Checkpoint(model=stock).read(tf.train.latest_checkpoint(garden_run))
    status.expect_partial().assert_existing_objects_matched()
    images = tf.random.normal([2, 32, 32, 3])
    before = commands.snapshot(garden_run)

    result = commands.revnet("import", garden_run, out := tmp_path / "out").succeeded()

    ours = trained.load(str(out), print).module.model
    np.testing.assert_allclose(ours(images), stock(images, training=False), atol=1e-4)
    momenta = [
        sorted(np.abs(reader.get_tensor(name)).sum() for name in names if "_SLOT" in name)
        for reader in (tf.train.load_checkpoint(str(each)) for each in (garden_run, out))
        for names in [reader.get_variable_to_shape_map()]
    ]
    assert len(momenta[0]) == len(ours.trainable_variables)
    assert momenta[0] == momenta[1]
    assert commands.snapshot(garden_run) == before
    printed = shlex.split(result.out.splitlines()[-1])[1:]
    more = in_process.revnet(*printed, "--params_override=trainer.train_steps=7").succeeded()
    assert f"Restored {out}/ckpt-6" in more.out


@pytest.mark.parametrize("use", ["model_dir", "init_checkpoint"])
def test_its_checkpoint_is_refused_with_the_command(use, garden_run, photo_data, tmp_path):
    changes, model_dir = tiny.photos(photo_data), garden_run
    if use == "init_checkpoint":
        changes |= {"task.init_checkpoint": garden_run, "task.init_checkpoint_modules": "backbone"}
        model_dir = tmp_path
    with pytest.raises(InputError, match=re.escape(f"revnet import {garden_run} OUT")):
        jobs.train(None, changes, experiment="revnet_imagenet", model_dir=model_dir)
