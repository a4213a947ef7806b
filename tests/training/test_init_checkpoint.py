import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.runs import checkpoints

DEEPER = {f"{tiny.REVNET}.block_repeats": [1, 2, 1, 1]}


def build(experiment="revnet_imagenet", changes=None):
    changes = {**tiny.four_stages(), f"{tiny.REVNET}.layout": "paper", **(changes or {})}
    config = loading.load(experiment, [], commands.nested(changes)).task
    return config, task_factory.get_task(config).build_model()


def save(folder, changes=None):
    _, model = build(changes=changes)
    tf.train.Checkpoint(model=model, **model.checkpoint_items).save(f"{folder}/ckpt")
    return model


def start(folder, modules="backbone", experiment="revnet_imagenet", changes=None):
    initial = {"task.init_checkpoint": folder, "task.init_checkpoint_modules": modules}
    config, model = build(experiment, {**initial, **(changes or {})})
    checkpoints.initialize(config, model, print)
    return model


@pytest.mark.parametrize("experiment", ["revnet_imagenet", "retinanet_revnetfpn_coco"])
def test_a_classifier_starts_a_detector_or_one_with_other_classes(experiment, tmp_path):
    source = save(tmp_path)
    model = start(tmp_path, experiment=experiment, changes={"task.model.num_classes": 7})
    np.testing.assert_equal(model.backbone.get_weights(), source.backbone.get_weights())


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        (DEEPER, {}, "does not fit"),
        (None, {"changes": DEEPER}, "does not fit"),
        (None, {"changes": tiny.four_stages(16)}, "does not fit"),
        (None, {"modules": "all", "changes": {"task.model.num_classes": 7}}, "to backbone"),
        (None, {"modules": "decoder", "experiment": "retinanet_revnetfpn_coco"}, "0 weights"),
        (None, {"modules": "backbon"}, "Choose from: all, backbone"),
    ],
)
def test_loading_a_part_is_an_error(saved, options, message, tmp_path):
    save(tmp_path, saved)
    with pytest.raises(InputError, match=message):
        start(tmp_path, **options)


@pytest.mark.parametrize(("name", "message"), [("", "has no checkpoint"), ("ckpt-9", "missing")])
def test_loading_nothing_is_an_error(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        start(tmp_path / name)
