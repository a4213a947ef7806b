"""With a seed, every kind of task reads the same batches, and two runs on a CPU are equal."""

import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from support import commands, jobs, tiny

from official_revnet.config import loading
from official_revnet.files import manifest
from official_revnet.garden.tasks import inputs
from official_revnet.jobs import process_state
from official_revnet.training import seeding


def weights(run):
    reader = tf.train.load_checkpoint(str(run))
    keys = sorted(x for x in reader.get_variable_to_shape_map() if "kernel/.ATTR" in x)
    return np.concatenate([reader.get_tensor(x).ravel() for x in keys])


def test_two_runs_of_a_detector_with_one_seed_are_equal(box_data, tmp_path):
    changes = {
        **tiny.SHORT_DETECTOR,
        **tiny.steps(2),
        f"{tiny.REVNET}.backprop": "store",
        "task.model.decoder.fpn.num_filters": 8,
        "task.model.head.num_convs": 0,
    }
    for name in "ab":
        jobs.train(box_data, changes, model_dir=tmp_path / name, seed=0, mode="train")
    np.testing.assert_array_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_so_are_two_runs_with_xla_whose_pooling_would_refuse_deterministic_ops(
    photo_data, tmp_path
):
    changes = {**jobs.SMALLEST, **tiny.steps(4), "runtime.enable_xla": True}
    changes[f"{tiny.REVNET}.stem"] = "imagenet"
    for name in "ab":
        jobs.train(photo_data, changes, model_dir=tmp_path / name, seed=0)
    np.testing.assert_array_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))


def first_images(data, seed):
    with process_state.isolated():
        files, override = [f"{data}/experiment.yaml"], commands.nested({"trainer.seed": seed})
        config = loading.load(manifest.experiment_of(data), files, override)
        seeding.seed(config)
        batches = inputs.Pipeline(task_factory.get_task(config.task), "train_data").build()
        return np.concatenate([images for images, _ in batches.take(3)])


@pytest.mark.parametrize("name", ["photo_data", "box_data", "object_data", "mask_data"])
def test_the_seed_decides_the_augmented_images(name, request):
    first, same, other = (first_images(request.getfixturevalue(name), x) for x in (0, 0, 1))
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)
