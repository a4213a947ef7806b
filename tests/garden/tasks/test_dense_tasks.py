"""RevNet under Model Garden's detectors and segmenters."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from support import commands, compare, memory, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.tasks import inputs
from official_revnet.runs import checkpoints

DETECTOR = {"task.model.input_size": [64, 96, 3], "task.model.max_level": 5}
DETECTOR |= {"task.model.num_classes": 3, "task.model.decoder.fpn.num_filters": 8}
RETINANET = {**DETECTOR, "task.model.head": {"num_convs": 2, "num_filters": 8}}
RCNN = {
    **DETECTOR,
    **tiny.SHORT_DETECTOR,
    "task.model.rpn_head.num_filters": 8,
    "task.model.roi_generator.num_proposals": 16,
    "task.model.roi_sampler.num_sampled_rois": 8,
    "task.model.detection_head": {"num_convs": 1, "num_filters": 8, "fc_dims": 8},
}
MASKS = {"task.model.mask_sampler.num_sampled_masks": 2, "task.model.mask_head.num_filters": 8}
SEGMENTER = {"task.train_data.output_size": [64, 96], "task.model.head.num_filters": 8}
DEEPLAB = {
    **SEGMENTER,
    f"{tiny.REVNET}.output_stride": 16,
    "task.model.decoder.aspp.num_filters": 8,
}
FPN_SEGMENTER = {**SEGMENTER, **DETECTOR}


def load(experiment, changes):
    changes = {"task.model.backbone.type": "revnet", **tiny.four_stages(), **changes}
    return loading.load(experiment, [], commands.nested(changes))


def gradients(task, model, batch):
    class Optimizer:
        def apply_gradients(self, pairs):
            self.grads = [grad for grad, _ in pairs]

    task.train_step(batch, model, optimizer := Optimizer())
    return optimizer.grads


def first_batch(task):
    return next(iter(inputs.Pipeline(task, "train_data").build()))


@pytest.mark.parametrize(
    ("experiment", "changes", "data"),
    [
        ("retinanet_resnetfpn_coco", RETINANET, "box_data"),
        ("fasterrcnn_resnetfpn_coco", RCNN, "box_data"),
        ("maskrcnn_resnetfpn_coco", {**RCNN, **MASKS}, "object_data"),
        ("seg_resnetfpn_pascal", FPN_SEGMENTER, "mask_data"),
        ("seg_deeplabv3_pascal", DEEPLAB, "mask_data"),
        ("seg_deeplabv3plus_pascal", DEEPLAB, "mask_data"),
    ],
)
def test_stock_experiments_train_every_backbone_weight(experiment, changes, data, request):
    records = tiny.records(request.getfixturevalue(data), batch=2)
    config = load(experiment, {**changes, **records, "task.losses.l2_weight_decay": 0})
    assert config.task.init_checkpoint is None
    task = task_factory.get_task(config.task)
    model = task.build_model()
    grads = gradients(task, model, first_batch(task))
    by_weight = {
        id(weight): grad for weight, grad in zip(model.trainable_weights, grads, strict=True)
    }
    assert all(np.any(by_weight[id(weight)]) for weight in model.backbone.trainable_weights)


@pytest.mark.parametrize(
    ("experiment", "changes", "data"),
    [
        ("retinanet_revnetfpn_coco", RETINANET, "box_data"),
        ("maskrcnn_revnetfpn_coco", {**RCNN, **MASKS}, "object_data"),
        ("seg_revnet_pascal", DEEPLAB, "mask_data"),
    ],
)
def test_recomputed_heads_change_neither_gradients_nor_checkpoints(
    experiment, changes, data, request, tmp_path
):
    changes = {**changes, **tiny.records(request.getfixturevalue(data), batch=2)}
    plain = {**changes, "task.recompute_heads": False, f"{tiny.REVNET}.backprop": "store"}
    tasks = [task_factory.get_task(load(experiment, each).task) for each in (changes, plain)]
    models = [task.build_model() for task in tasks]
    checkpoints.load_model(models[1], tf.train.Checkpoint(model=models[0]).write(f"{tmp_path}/c"))
    batch, results = first_batch(tasks[0]), []
    for task, model in zip(tasks, models, strict=True):
        tf.random.set_seed(0)
        results.append(gradients(task, model, batch))
    assert compare.relative_error(*results) < 1e-3
    assert compare.relative_error(*(model.non_trainable_weights for model in models)) < 1e-5


def test_retinanets_losses_by_level_add_up_to_model_gardens(box_data):
    changes = {**RETINANET, **tiny.records(box_data, batch=2), "task.losses.loss_weight": 0.5}
    ours, stock = (
        task_factory.get_task(load(f"retinanet_{name}fpn_coco", changes).task)
        for name in ("revnet", "resnet")
    )
    _, labels = first_batch(ours)
    outputs = {
        key: {
            level: tf.random.normal([*targets.shape[:-1], targets.shape[-1] * values])
            for level, targets in labels["cls_targets"].items()
        }
        for key, values in (("cls_outputs", 3), ("box_outputs", 4))
    }
    assert np.sum(labels["box_weights"]) > 1
    for decay in (None, [tf.constant(0.25), tf.constant(2.0)]):
        actual, expected = (task.build_losses(outputs, labels, decay) for task in (ours, stock))
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_xla_dilates_deeplabs_convolutions_without_padded_copies():
    config = load(
        "seg_revnet_pascal", {**DEEPLAB, "task.model.decoder.aspp.dilation_rates": [2, 5]}
    )
    model, images = (
        task_factory.get_task(config.task).build_model(),
        tf.random.normal([2, 64, 96, 3]),
    )
    compiled = tf.function(lambda: model(images, training=False)["logits"], jit_compile=True)
    ops = {op.type for op in compiled.get_concrete_function().graph.get_operations()}
    assert "SpaceToBatchND" not in ops
    assert compare.relative_error(compiled(), model(images, training=False)["logits"]) < 1e-4


def test_recomputed_heads_are_not_held_together_with_the_loss(box_data):
    changes = {**RETINANET, **tiny.records(box_data, batch=2), "task.model.num_classes": 60}
    changes |= tiny.stages(3) | {"task.model.max_level": 4}
    changes |= {"task.model.input_size": [256, 256, 3], **tiny.OWN_NORMS}
    changes["task.model.head"] = {"num_convs": 4, "num_filters": 128}

    def peak(recompute):
        config = load("retinanet_revnetfpn_coco", {**changes, "task.recompute_heads": recompute})
        task = task_factory.get_task(config.task)
        model, batch = task.build_model(), first_batch(task)
        # The plain heads' levels run side by side, so one lucky run would not be typical of them.
        step = tf.function(lambda: gradients(task, model, batch))
        return memory.activation_peak(step, np.median, runs=7)

    assert peak(True) < 0.8 * peak(False)


def test_mask_rcnns_heads_are_replayed_one_at_a_time(object_data):
    changes = {**RCNN, **tiny.ONE_OP_NMS, **tiny.records(object_data, batch=2)}
    changes |= {
        "task.model.roi_generator.num_proposals": 64,
        "task.model.roi_sampler.num_sampled_rois": 64,
        "task.model.mask_sampler.num_sampled_masks": 16,
        "task.model.detection_head": {"num_convs": 4, "num_filters": 64, "fc_dims": 8},
        "task.model.mask_head": {"num_convs": 4, "num_filters": 64},
    }
    peaks = []
    for recompute in (True, False):
        config = load("maskrcnn_revnetfpn_coco", {**changes, "task.recompute_heads": recompute})
        task = task_factory.get_task(config.task)
        step = functools.partial(gradients, task, task.build_model(), first_batch(task))
        peaks.append(memory.activation_peak(tf.function(step, autograph=False)))
    assert peaks[0] < 0.6 * peaks[1]


@pytest.mark.parametrize(
    ("experiment", "changes"),
    [
        ("retinanet_resnetfpn_coco", {"task.model.min_level": 1}),
        ("seg_revnet_pascal", {"task.model.decoder.aspp.level": 5}),
        ("seg_deeplabv3plus_pascal", {**DEEPLAB, "task.model.head.low_level": 1}),
    ],
)
def test_a_missing_level_names_the_present_ones(experiment, changes):
    with pytest.raises(InputError, match="has the levels 2, 3, 4"):
        load(experiment, changes)


@pytest.mark.parametrize(
    ("experiment", "changes", "data", "message"),
    [
        ("retinanet_revnetfpn_coco", RETINANET, "box_data", "label 2, outside 1 to 1"),
        ("seg_revnet_pascal", DEEPLAB, "mask_data", "label 2, outside 0 to 1"),
    ],
)
@pytest.mark.usefixtures("with_op_stacks")
def test_labels_out_of_range(experiment, changes, data, message, request):
    records = tiny.records(request.getfixturevalue(data))
    changes = {
        **changes,
        **records,
        "task.model.num_classes": 2,
        "task.train_data.global_batch_size": 1,
    }
    pipeline = inputs.Pipeline(task_factory.get_task(load(experiment, changes).task), "train_data")
    pipeline.build()
    with pytest.raises(InputError, match=rf"train-00000.tfrecord, record \d: it has the {message}"):
        pipeline.check_first_records()
