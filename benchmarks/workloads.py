"""Builds the step that a case times, with its arguments."""

import functools
import io
import json
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.modeling import performance
from official.vision.modeling import factory
from PIL import Image

from benchmarks import cases, networks
from official_revnet import recompute_grad, registry_imports  # noqa: F401
from official_revnet.data import records
from official_revnet.files import manifest
from official_revnet.garden.config import loading
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs

Workload = tuple[Callable[..., Any], Iterator[tuple]]
_RECORDS = 64


def build(case: cases.Case, scratch: Path) -> Workload:
    """Returns the step, in the case's mode, and an endless source of its arguments."""
    performance.set_mixed_precision_policy(tf.as_dtype(case.precision))
    if case.workload == "blocks":
        step, batches = _blocks(case)
    elif case.workload in ("train", "infer"):
        step, batches = _bare(case)
    else:
        step, batches = _whole(case, scratch)
    if case.mode != "eager":
        step = tf.function(step, jit_compile=case.mode == "xla")
    return step, batches


def _bare(case: cases.Case) -> Workload:
    backbone, head = networks.build(case), tf_keras.layers.Dense(1000)
    head.build(backbone.output_specs["5"][-1:])
    weights = backbone.trainable_variables + head.trainable_variables

    def loss(images: tf.Tensor, labels: tf.Tensor, training: bool) -> tf.Tensor:
        logits = head(tf.reduce_mean(backbone(images, training=training)["5"], [1, 2]))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.cast(logits, tf.float32))
        return tf.reduce_mean(losses)

    def infer(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return loss(images, labels, training=False)

    def train(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = loss(images, labels, training=True)
        for weight, grad in zip(weights, tape.gradient(value, weights), strict=True):
            weight.assign_sub(1e-6 * grad)
        return value

    images = tf.random.normal([case.batch, case.size, case.size, 3], dtype=case.precision)
    return train if case.workload == "train" else infer, repeat((images, tf.range(case.batch)))


def _blocks(case: cases.Case) -> Workload:
    """Eight blocks of eight dense layers, 128 wide, on 2048 rows per unit of batch."""
    kernels = [tf.Variable(tf.random.normal([8, 128, 128], 0, 0.1)) for _ in range(8)]
    wrap = {"store": lambda fn: fn, "recompute": recompute_grad}.get(case.method, tf.recompute_grad)

    def block(stacked: tf.Variable, x: tf.Tensor) -> tf.Tensor:
        for kernel in tf.unstack(tf.cast(stacked, x.dtype)):
            x = tf.tanh(x @ kernel)
        return x

    def step(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            for stacked in kernels:
                x = wrap(functools.partial(block, stacked))(x)
            loss = tf.reduce_mean(tf.square(x))
        for stacked, grad in zip(kernels, tape.gradient(loss, kernels), strict=True):
            stacked.assign_sub(1e-6 * grad)
        return loss

    return step, repeat((tf.random.normal([2048 * case.batch, 128], dtype=case.precision),))


def _whole(case: cases.Case, scratch: Path) -> Workload:
    """With the experiment's own loss, weight decay, metrics and optimizer."""
    detects = case.workload == "retinanet"
    experiment = "revnet_imagenet"
    if detects:
        experiment = f"retinanet_{'resnet' if case.method == cases.RESNET else 'revnet'}fpn_coco"
    _write_photos(scratch)
    data = {
        "input_path": str(scratch / manifest.records_pattern("train")),
        "global_batch_size": case.batch,
        "dtype": case.precision,
        "shuffle_buffer_size": _RECORDS,
    }
    changes = {"init_checkpoint": None, "model": {"input_size": case.size}, "train_data": data}
    config = loading.load(experiment, [], json.dumps({"task": changes}))
    task = task_factory.get_task(config.task)
    if detects:
        model = task.build_model()
    else:
        decay = tf_keras.regularizers.l2(config.task.losses.l2_weight_decay / 2)
        backbone = networks.build(case, kernel_regularizer=decay)
        shape = tf_keras.layers.InputSpec(shape=backbone.input_shape)
        model = factory.build_classification_model(shape, config.task.model, decay, False, backbone)
    optimizer = task.create_optimizer(config.trainer.optimizer_config)
    train_step = TrainStep(task, model, optimizer, task.build_metrics())
    dataset = inputs.Pipeline(task, "train_data").build()

    def step(*batch: Any) -> tf.Tensor:
        return train_step(batch)

    return step, iter(dataset) if case.workload == "pipeline" else repeat(next(iter(dataset)))


def _write_photos(folder: Path) -> None:
    """Of ImageNet's usual size in pixels and in bytes, each with a label and a box."""
    random = np.random.default_rng(0)
    box = {"xmin": 0.2, "ymin": 0.2, "xmax": 0.7, "ymax": 0.7}
    with records.writing(folder, "train", _RECORDS) as write:
        for _ in range(_RECORDS):
            noise = Image.fromarray(random.integers(0, 256, (188, 250, 3), np.uint8))
            noise.resize((500, 375)).save(jpeg := io.BytesIO(), "JPEG", quality=85)
            write(
                {
                    "image/encoded": [jpeg.getvalue()],
                    "image/source_id": [b"1"],
                    "image/class/label": [1],
                    "image/object/class/label": [1],
                    **{f"image/object/bbox/{name}": [value] for name, value in box.items()},
                }
            )
