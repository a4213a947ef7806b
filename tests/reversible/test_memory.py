import functools

import pytest
import tensorflow as tf
from support import memory

from official_revnet import recompute_grad
from tasks import reversible_transformer


@pytest.fixture(scope="module")
def transformers():
    """By depth."""
    return {x: reversible_transformer.build_model(16, 256, 16, x, dropout=0.1) for x in (4, 32)}


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_32_transformer_layers_with_dropout_need_what_4_do(mode, transformers):
    tokens = tf.random.uniform([2, 256], 0, 16, tf.int32)

    def step_of(depth):
        model = transformers[depth]
        return memory.training_step(
            lambda: model(tokens, training=True), lambda: model.trainable_weights[2:], mode
        )

    # In a graph, threads raise a layer's peak by up to 9%, and one of 32 layers nearly always meets
    # that. So the four layers get several chances too. Keeping one stream a layer would add 19%.
    shallow, (chances, runs) = step_of(4), (1, 1) if mode == "eager" else (4, 3)
    baseline = max(memory.activation_peak(shallow, runs=runs) for _ in range(chances))
    assert memory.activation_peak(step_of(32), runs=runs) <= 1.1 * baseline


@pytest.mark.parametrize("mode", ["eager", "function", "xla", "tape_outside"])
def test_recompute_grad_saves_memory(mode):
    inputs = tf.random.normal([4096, 32])
    kernels = [tf.Variable(tf.random.normal([32, 32], 0, 0.2)) for _ in range(6)]

    def block(kernel, x):
        for _ in range(8):
            x = tf.tanh(x @ kernel)
        return x

    def peak(function):
        def forward():
            return functools.reduce(lambda x, kernel: function(kernel, x), kernels, inputs)

        if mode == "tape_outside":
            step = memory.training_step(tf.function(forward), lambda: kernels, "eager")
        else:
            step = memory.training_step(forward, lambda: kernels, mode)
        return memory.activation_peak(step)

    # XLA on a CPU overlaps replays.
    most = (0.7 if mode == "xla" else 0.45) * peak(block)
    for options in ({}, {"use_data_dep": True, "tupleize_grads": True}):
        assert peak(recompute_grad(block, **options)) < most
