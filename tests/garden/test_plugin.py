import io
from concurrent import futures

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tf_keras
from official.core import task_factory
from official.vision.modeling.backbones import revnet as stock_revnet
from support import commands, tiny

from official_revnet import RevNet, registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.tasks import inputs
from official_revnet.training import progress


def task_for(experiment, changes):
    return task_factory.get_task(loading.load(experiment, [], commands.nested(changes)).task)


def test_a_yaml_file_for_model_gardens_revnet_builds_the_same_shapes():
    backbone = task_for("revnet_imagenet", {f"{tiny.REVNET}.model_id": 38}).build_model().backbone
    stock = stock_revnet.RevNet(38, tf_keras.layers.InputSpec(shape=[None, 224, 224, 3]))
    assert isinstance(backbone, RevNet)
    assert [each.shape for each in backbone.weights] == [each.shape for each in stock.weights]
    assert repr(backbone.output_specs) == repr(dict(stock.output_specs))


def test_the_papers_head_saves_and_reloads(tmp_path):
    model = task_for("revnet_digits", tiny.digits()).build_model()
    model.save(tmp_path / "model.keras")
    images = tf.random.normal([2, 8, 8, 1])
    np.testing.assert_array_equal(
        tf_keras.models.load_model(tmp_path / "model.keras")(images), model(images)
    )


def test_imagenet_says_how_to_get_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"imagenet-2012-tfrecord/train.*revnet prepare"):
        inputs.Pipeline(task_for("revnet_imagenet", {}), "train_data").build()


def test_cifar_pads_crops_and_flips_in_training_only(monkeypatch):
    image = np.zeros([32, 32, 3], np.uint8)
    image[16, 8] = 255
    asked = []

    def load(name, split, **_):
        asked.append((name, split))
        return tf.data.Dataset.from_tensor_slices(([image] * 130, [99] * 130))

    monkeypatch.setattr(tfds, "load", load)
    task = task_for("revnet_cifar100", {})

    def bright_spots(key):
        batches = inputs.Pipeline(task, key).build().take(20)
        images = np.concatenate([batch[..., 0] for batch, _ in batches])
        return np.transpose(np.nonzero(images > 1))[:, 1:]

    rows, columns = bright_spots("train_data").T
    assert set(rows) == set(range(12, 21))
    assert set(columns) == {*range(4, 13), *range(19, 28)}
    assert bright_spots("validation_data").tolist() == [[16, 8]] * 130
    assert asked == [("cifar100", "train"), ("cifar100", "test")]


def test_tfds_that_cannot_be_had_says_what_to_do(monkeypatch):
    def load(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(tfds, "load", load)
    with pytest.raises(InputError, match=r"(?s)no network.*tfds build fashion_mnist.*IDX"):
        inputs.Pipeline(task_for("revnet_fashion_mnist", {}), "train_data").build()


def test_crop_area_range_takes_effect(tmp_path):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], [256, 256, 3])
    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(
        tf.io.encode_jpeg(ramp).numpy()
    )
    example.features.feature["image/class/label"].int64_list.value.append(0)
    with tf.io.TFRecordWriter(f"{tmp_path}/train-0") as writer:
        writer.write(example.SerializeToString())

    def rows_seen(area_range):
        changes = {**tiny.photos(tmp_path), "task.train_data.crop_area_range": area_range}
        images, _ = next(
            iter(inputs.Pipeline(task_for("revnet_imagenet", changes), "train_data").build())
        )
        return np.ptp(images[..., 0], axis=(1, 2)) * 0.229  # The red channel's deviation.

    assert rows_seen([0.05, 0.1]).max() < 0.4
    assert rows_seen([0.7, 0.9]).min() > 0.6


def test_another_thread_gets_model_gardens_own_pipeline_meanwhile(photo_data):
    task = task_for("revnet_imagenet", tiny.photos(photo_data))
    stock_build, params = task.build_inputs, task.task_config.train_data

    def build_inputs(*arguments):
        # Ours would refuse this path in its own words.
        with futures.ThreadPoolExecutor(1) as thread:
            other = thread.submit(stock_build, params.replace(input_path=f"{photo_data}/none-*"))
        assert type(other.exception()) is ValueError
        return stock_build(*arguments)

    task.build_inputs = build_inputs
    assert next(iter(inputs.Pipeline(task, "train_data").build()))[0].shape == [4, 32, 32, 3]


def test_a_train_step_compiles_whole_in_bfloat16_with_static_shapes():
    """What a TPU asks of it."""
    tf_keras.mixed_precision.set_global_policy("mixed_bfloat16")
    changes = {**tiny.four_stages(), "task.model.input_size": 32, f"{tiny.REVNET}.exact": True}
    config = loading.load("revnet_imagenet", [], commands.nested(changes))
    task = task_factory.get_task(config.task)
    model, metrics = task.build_model(), task.build_metrics()
    optimizer = task.create_optimizer(config.trainer.optimizer_config)
    step = tf.function(
        lambda *batch: task.train_step(batch, model, optimizer, metrics), jit_compile=True
    )
    batch = tf.random.normal([4, 32, 32, 3], dtype=tf.bfloat16), tf.range(4)

    assert np.isfinite(step(*batch)["loss"])
    program = step.experimental_get_compiler_ir(*batch)(stage="hlo")
    assert "bf16[4," in program
    assert "<=" not in program  # How XLA writes a size that is only bounded.
    assert "outfeed" not in program


def test_a_terminal_gets_a_bar():
    stream = io.StringIO()
    stream.isatty = lambda: True
    display = progress.Progress(stream)
    display.start(0, steps=10, batch=8)
    for step in (1, 5):
        display.update(step, 0.25)
    display.stop()
    last = stream.getvalue().split("\r")[-1]
    assert last.startswith(" 50%|")
    assert "step 5/10 | loss 0.2500" in last
