"""The classifier's head norm, and one image at a time."""

import numpy as np
import pytest
import tensorflow as tf
from official.core import exp_factory, task_factory
from official.vision.tasks import image_classification
from support import commands, compare, datasets, jobs, reference_resnet, reference_revnet, tiny

import official_revnet
from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden import optimizers, pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.runs import checkpoints

FROZEN = {f"{tiny.REVNET}.bn_trainable": False}
OPTIMIZER = "trainer.optimizer_config.optimizer.type"
COLOURS = (np.float32(list(datasets.COLOURS.values())) - 115) / 58


@pytest.fixture
def weights(tmp_path):
    tensors = reference_resnet.generate((1, 1, 1, 1), (8, 8, 8, 16), None, stem=8)
    return str(reference_resnet.save(tmp_path, tensors))


def coloured(count, seed):
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).normal(0, 0.2, [count, 64, 64, 3])
    return np.float32(noise + COLOURS[labels, None, None]), labels


def load(changes, batch=1, experiment="revnet_imagenet"):
    common = {"task.model.num_classes": 3, "task.model.input_size": 64, OPTIMIZER: "adam"}
    common |= {"task.train_data.global_batch_size": batch, **tiny.constant_rate(0.005)}
    return loading.load(experiment, [], commands.nested(common | changes))


def accuracy_after(step, model, batch, count):
    images, labels = coloured(batch * count, seed=0)
    for start in range(0, len(labels), batch):
        step((images[start : start + batch], labels[start : start + batch]))
    images, labels = coloured(30, seed=1)
    return np.mean(np.argmax(model(images, training=False), 1) == labels)


@pytest.mark.parametrize("slices", [1, 3])
def test_our_train_step_learns_from_one_image_at_a_time(slices, weights):
    changes = {f"{tiny.REVNET}.pretrained": weights, f"{tiny.REVNET}.backprop": "store"}
    changes |= FROZEN | {"trainer.accumulation_steps": slices}
    config, published = pretrained.fetch(load(changes, batch=slices))
    step = TrainStep.build(config)
    pretrained.load_into(step.model, config, published)
    assert accuracy_after(step.function(), step.model, slices, 90 // slices) == 1


def test_a_prepared_recipe_freezes_its_norms_and_learns_from_a_batch_of_one(weights, tmp_path):
    source, run = datasets.class_folders(tmp_path / "photos"), tmp_path / "run"
    data = official_revnet.prepare(source, tmp_path / "data", pretrained=weights, image_size=64)
    changes = {f"{tiny.REVNET}.backprop": "store", "trainer.validation_interval": 144}
    text = jobs.train(
        data, changes, model_dir=run, batch_size=1, epochs=6, learning_rate=0.005, seed=0
    )
    assert "The norms would see one image at a time, so they are frozen" in text
    assert "bn_trainable: false" in (run / "params.yaml").read_text()
    assert commands.metrics(run)["accuracy"] == 1


@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_model_gardens_task_learns_from_a_batch_of_one(freeze_backbone, weights):
    """Without our config loader, as under Model Garden's own trainer."""
    config = exp_factory.get_exp_config("revnet_imagenet").task
    backbone = {"revnet": {"pretrained": weights, "backprop": "store"}}
    config.model.override({"num_classes": 3, "input_size": [64, 64, 3], "backbone": backbone})
    config.override({"train_data": {"global_batch_size": 1}, "freeze_backbone": freeze_backbone})
    task = task_factory.get_task(config)
    model = task.build_model()
    rate = tiny.constant_rate(0.02 if freeze_backbone else 0.005)
    optimizer = task.create_optimizer(load(rate).trainer.optimizer_config)
    step = tf.function(lambda batch: task.train_step(batch, model, optimizer))
    assert accuracy_after(step, model, 1, 450 if freeze_backbone else 90) == 1


@pytest.mark.parametrize("experiment", ["revnet_imagenet", "revnet_digits"])
def test_with_frozen_norms_training_computes_what_evaluation_does(experiment):
    changes = FROZEN | {f"{tiny.REVNET}.filters": [4], f"{tiny.REVNET}.block_repeats": [1]}
    model = task_factory.get_task(load(changes, 4, experiment).task).build_model()
    images, before = tf.random.normal([4, *model.input_shape[1:]]), model.get_weights()
    np.testing.assert_allclose(model(images, training=True), model(images), atol=1e-6)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("bn_trainable", [True, False])
def test_a_checkpoint_of_the_stock_model_keeps_its_logits_and_optimizer(bn_trainable, tmp_path):
    """This optimizer keeps its state by the position of each trainable weight."""
    changes = {f"{tiny.REVNET}.filters": [4], f"{tiny.REVNET}.block_repeats": [1]}
    changes |= {f"{tiny.REVNET}.bn_trainable": bn_trainable, OPTIMIZER: "adam_experimental"}
    config, batch = load(changes, batch=3), coloured(3, seed=0)
    task = image_classification.ImageClassificationTask(config.task)
    stock = task.build_model()
    optimizer = optimizers.create(task, config, stock)
    reference_revnet.jiggle(stock)
    task.train_step(batch, stock, optimizer)
    path = tf.train.Checkpoint(model=stock, optimizer=optimizer).write(f"{tmp_path}/ckpt")

    ours = TrainStep.build(config)
    checkpoints.restore_run(ours.optimizer, ours.model, path)
    ours.optimizer.build(ours.model.trainable_variables)

    np.testing.assert_array_equal(ours.model(batch[0]), stock(batch[0]))
    np.testing.assert_array_equal(ours.model.losses, stock.losses)
    assert compare.relative_error(ours.optimizer.variables(), optimizer.variables()) == 0
    if bn_trainable:
        np.testing.assert_array_equal(ours.model(batch[0], True), stock(batch[0], True))
