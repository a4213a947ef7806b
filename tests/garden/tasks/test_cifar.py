"""TFDS itself, on a data set built from local files, and the authors' CIFAR recipe on that."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from official.core import task_factory
from PIL import Image
from support import commands, in_process, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden.tasks import inputs

AUTHORS = commands.ROOT / "configs/revnet_cifar_authors.yaml"
IMAGES = np.random.default_rng(0).integers(0, 256, [12, 32, 32, 3], np.uint8)


class LocalPictures(tfds.core.GeneratorBasedBuilder):
    """Reads `pictures/*.png` in its data folder. The first eight are for training."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(32, 32, 3)),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, _):
        paths = sorted((self.data_path.parents[1] / "pictures").glob("*.png"))
        return {
            "train": self._generate_examples(paths[:8]),
            "test": self._generate_examples(paths[8:]),
        }

    def _generate_examples(self, paths):
        for path in paths:
            yield path.name, {"image": path, "label": int(path.stem) % 10}


@pytest.fixture
def source(tmp_path):
    # Otherwise TFDS would first look for a copy of the data set in its Cloud Storage bucket.
    assert tfds.core.utils.gcs_utils._is_gcs_disabled
    (tmp_path / "pictures").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"pictures/{index:02}.png")
    data = {"tfds_name": "local_pictures", "tfds_data_dir": tmp_path, "global_batch_size": 4}
    return {"task.train_data": data, "task.validation_data": data}


def task_for(changes, *files):
    config = loading.load("revnet_cifar10", [*map(str, files)], commands.nested(changes))
    return task_factory.get_task(config.task)


def test_tfds_builds_a_data_set_on_first_use_and_it_trains(source, tmp_path):
    ((images, labels),) = inputs.Pipeline(task_for(source), "validation_data").build()
    assert (images.shape, sorted(labels.numpy())) == ([4, 32, 32, 3], [0, 1, 8, 9])

    changes = {key: value for key, value in tiny.digits().items() if "warmup" not in key} | source
    run = tmp_path / "run"
    in_process.train("revnet_cifar10", run, changes, f"--config_file={AUTHORS}").succeeded()
    assert commands.metrics(run)["examples"] == 4

    # Serving subtracts the mean image as evaluation does, and has it without the data.
    (tmp_path / "local_pictures").rename(tmp_path / "moved")
    paths = [tmp_path / f"pictures/{index:02}.png" for index in range(8, 12)]
    results = json.loads(in_process.revnet("predict", run, *paths, "--json", "--top_k=10").out)
    odds = [
        next(each["score"] for each in result["predictions"] if each["label"] == label)
        for result, label in zip(results, (8, 9, 0, 1), strict=True)
    ]
    reader = tf.train.load_checkpoint(str(run))
    kernels = (key for key in reader.get_variable_to_shape_map() if "/kernel/.ATTR" in key)
    decay = 1e-4 * sum(np.square(reader.get_tensor(key)).sum() for key in kernels)
    loss = commands.metrics(run)["validation_loss"]
    assert -np.mean(np.log(odds)) + decay == pytest.approx(loss, abs=1e-4)


def test_the_authors_recipe(source):
    task = task_for(source, AUTHORS)
    centred = (IMAGES - IMAGES[:8].mean(0)) / 255

    ((images, labels),) = inputs.Pipeline(task, "validation_data").build()
    order = [(label - 8) % 10 + 8 for label in labels.numpy()]
    np.testing.assert_allclose(images, centred[order], atol=1e-5)

    batches = inputs.Pipeline(task, "train_data").build().take(20)
    blank_rows = {int(np.all(x == 0, (1, 2)).sum()) for x, _ in batches.unbatch()}
    assert blank_rows == {0, 1, 2}

    model = task.build_model()
    norms = [each for each in model.submodules if hasattr(each, "moving_mean")]
    assert {(each.epsilon, each.momentum) for each in norms} == {(1e-3, 0.99)}
    kernel = model.backbone.get_layer("revblock_group_2").units[0].trainable_weights[2].numpy()
    assert kernel.shape == (3, 3, 32, 56)
    deviation = np.sqrt(2 / (9 * 56))
    assert 1.95 * deviation < np.abs(kernel).max() < 2.001 * deviation
    assert kernel.std() == pytest.approx(0.88 * deviation, rel=0.02)
