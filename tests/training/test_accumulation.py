"""`trainer.accumulation_steps` gives the whole batch's update, in a slice's memory."""

import dataclasses
import re

import numpy as np
import pytest
import tensorflow as tf
from support import commands, compare, in_process, memory, runs, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs
from official_revnet.planning import plans

SLICES, BATCH = "trainer.accumulation_steps", "task.train_data.global_batch_size"
FROZEN = {f"{tiny.REVNET}.bn_trainable": False, "task.model.add_head_batch_norm": False}
CLIPPED_AND_AVERAGED = {
    "trainer.optimizer_config.optimizer.sgd.global_clipnorm": 0.1,
    "trainer.optimizer_config.ema": {"average_decay": 0.5},
}


def config_of(photo_data, changes):
    base = {**tiny.photos(photo_data), f"{tiny.REVNET}.block_repeats": [2], BATCH: 8}
    base |= {**tiny.constant_rate(0.1), "task.losses.l2_weight_decay": 0.01}
    base = {key: value for key, value in base.items() if not re.search("cosine|linear", key)}
    return loading.load("revnet_imagenet", [], commands.nested(base | changes))


def random_batch(size, side=32):
    return tf.random.normal([size, side, side, 3]), tf.range(size) % 3


@pytest.mark.parametrize(
    ("changes", "how", "tolerance"),
    [
        ({}, "function", 1e-5),
        (CLIPPED_AND_AVERAGED, "xla", 1e-5),
        (CLIPPED_AND_AVERAGED, "replicas", 1e-5),
        (
            {"runtime.mixed_precision_dtype": "float16", "runtime.loss_scale": 1024},
            "function",
            0.01,
        ),
    ],
)
def test_four_slices_give_the_whole_batchs_update(changes, how, tolerance, photo_data, strategy):
    batch, start, updates = random_batch(8), None, []
    for slices in (1, 4):
        config = config_of(photo_data, {**FROZEN, **changes, SLICES: slices})
        on_replicas = how == "replicas" and slices > 1
        with (strategy if on_replicas else tf.distribute.get_strategy()).scope():
            step = TrainStep.build(config)
        step.model.set_weights(start := start or step.model.get_weights())
        if on_replicas:
            shares = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch))
            tf.function(strategy.run)(step.__call__, (next(iter(shares)),))
        else:
            step.function(jit_compile=how == "xla" and slices > 1)(batch)
        assert step.optimizer.iterations.numpy() == 1
        assert step.metrics[0].count.numpy() == 8
        updates.append(
            [new - old for new, old in zip(step.model.get_weights(), start, strict=True)]
        )
    assert max(np.abs(each).max() for each in updates[0]) > 1e-4
    assert compare.relative_error(*updates) < tolerance


def test_eight_slices_need_one_slices_memory_with_the_gradients_and_the_batch(photo_data):
    changes = {"task.model.input_size": 96, f"{tiny.REVNET}.filters": [128]}
    step = TrainStep.build(config_of(photo_data, changes))

    def peak(slices):
        run, batch = (
            dataclasses.replace(step, slices=slices).function(),
            random_batch(4 * slices, 96),
        )
        return memory.activation_peak(lambda: [run(batch)])

    gradients = sum(4 * each.shape.num_elements() for each in step.model.trainable_variables)
    assert peak(8) <= peak(1) + gradients + 32 * 96 * 96 * 3 * 4


def test_the_weight_decays_gradients_do_not_wait_together(photo_data):
    changes = {f"{tiny.REVNET}.filters": [256], f"{tiny.REVNET}.block_repeats": [4]}
    step, batch = TrainStep.build(config_of(photo_data, changes)), random_batch(2)
    run = step.function()
    weights = sum(4 * each.shape.num_elements() for each in step.model.trainable_variables)
    assert memory.activation_peak(lambda: [run(batch)]) < 0.6 * weights


@pytest.mark.parametrize(
    ("experiment", "data", "model"),
    [
        ("retinanet_revnetfpn_coco", "box_data", runs.SMALL_RETINANET | tiny.SHORT_DETECTOR),
        ("maskrcnn_revnetfpn_coco", "object_data", runs.SMALL_MASK_RCNN | tiny.SHORT_DETECTOR),
        ("seg_revnet_pascal", "mask_data", tiny.SHORT_SEGMENTER),
    ],
)
def test_dense_tasks_train_in_slices(experiment, data, model, request):
    changes = {**model, **tiny.constant_rate(0.01), SLICES: 2, BATCH: 2}
    file = f"{request.getfixturevalue(data)}/experiment.yaml"
    step = TrainStep.build(loading.load(experiment, [file], commands.nested(changes)))
    before = [each.numpy() for each in step.model.backbone.trainable_variables]
    loss = step.function()(next(iter(inputs.Pipeline(step.task, "train_data").build())))
    assert np.isfinite(loss)
    after = step.model.backbone.trainable_variables
    assert np.mean([np.any(old != new) for old, new in zip(before, after, strict=True)]) > 0.9


def test_a_run_with_synchronized_norms_counts_optimizer_steps_and_warns(photo_data, tmp_path):
    changes = {**tiny.photos(photo_data), SLICES: 2, "task.model.norm_activation.use_sync_bn": True}
    text = in_process.train("revnet_imagenet", tmp_path, changes, cpus=2).succeeded().out
    assert "2 replicas" in text
    assert "the norms see only 2 images" in text
    assert tf.train.load_variable(str(tmp_path), "optimizer/iter/.ATTRIBUTES/VARIABLE_VALUE") == 2


def test_plan_counts_a_slice_and_a_batch_that_does_not_split_is_refused(photo_data):
    whole, sliced = (
        plans.make(config_of(photo_data, {SLICES: slices, BATCH: 256}), 2**30) for slices in (1, 8)
    )
    assert (whole.batch, sliced.batch) == (256, 32)
    # Slices leave the batches that are prefetched as they are.
    count = whole.step.prefetched
    waiting = 256 * whole.step.unsliced_input_bytes * count / (1 + count)
    of_whole, of_sliced = (each.uniform["store"].peak - waiting for each in (whole, sliced))
    assert of_whole / 8 < of_sliced < of_whole / 2
    with pytest.raises(InputError, match="must be a multiple of"):
        config_of(photo_data, {SLICES: 3})
