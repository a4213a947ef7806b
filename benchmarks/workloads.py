"""Builds the step that a case times, with its arguments."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras
from official.modeling import performance

from benchmarks import cases, networks, tiled_steps, whole_steps
from official_revnet import recompute_grad
from official_revnet.hardware import devices

Workload = tuple[Callable[..., Any], Iterator[tuple]]


def build(case: cases.Case, only_traced: bool = False) -> Workload:
    """Returns the step, in the case's mode, and an endless source of its arguments.

    If the step is `only_traced`, the arguments may be descriptions of tensors.
    """
    performance.set_mixed_precision_policy(tf.as_dtype(case.precision))
    devices.schedule_xla_for_memory()
    if case.workload == "blocks":
        step, batches = _blocks(case)
    elif case.workload == cases.TILED:
        step, batches = tiled_steps.build(case, only_traced)
    elif case.workload == "train":
        step, batches = _bare(case)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            step, dataset = whole_steps.build(case, Path(scratch))
            first = dataset.element_spec if only_traced else next(iter(dataset))
        batches = repeat(tuple(tf.nest.flatten(first)))
    if case.mode != "eager":
        step = tf.function(step, jit_compile=case.mode == "xla")
    return step, batches


def _bare(case: cases.Case) -> Workload:
    backbone, head = networks.build(case), tf_keras.layers.Dense(1000)
    head.build(backbone.output_specs["5"][-1:])
    weights = backbone.trainable_variables + head.trainable_variables

    def loss(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        logits = head(tf.reduce_mean(backbone(images, training=True)["5"], [1, 2]))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.cast(logits, tf.float32))
        return tf.reduce_mean(losses)

    def train(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = loss(images, labels)
        for weight, grad in zip(weights, tape.gradient(value, weights), strict=True):
            weight.assign_sub(1e-6 * grad)
        return value

    images = tf.random.normal([case.batch, case.size, case.size, 3], dtype=case.precision)
    return train, repeat((images, tf.range(case.batch)))


def _blocks(case: cases.Case) -> Workload:
    """Builds eight blocks of eight dense layers, 128 wide, on 2048 rows per unit of batch."""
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
