"""Whatever `recompute_grad` is given runs once forward, updates its state once and keeps little."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from official_revnet import recompute_grad

ROWS, WIDTH, DEPTH = 2048, 64, 8
ACTIVATION_BYTES = ROWS * WIDTH * 4


def build(kind, library):
    """Returns a callable of that kind, and the norm that comes first in it."""
    norm = library.layers.BatchNormalization(momentum=0.5)
    layers = [norm, *(library.layers.Dense(WIDTH, "tanh") for _ in range(DEPTH))]

    def function(x, training=None):
        x = norm(x, training=training)
        for layer in layers[1:]:
            x = layer(x)
        return x

    def apply(x, layer):
        return layer(x)

    class Holder(tf.Module):
        def __call__(self, x, training=None):
            return function(x, training)

    def subclassed(base, inner):
        class Own(base):
            def call(self, x, training=None):
                return inner(x, training=training)

        own = Own()
        own.parts = [*layers, inner] if isinstance(inner, library.Model) else layers
        return own

    inputs = library.Input([WIDTH])
    makers = {
        "function": lambda: function,
        "method": lambda: Holder().__call__,
        "module": Holder,
        "layer": lambda: subclassed(library.layers.Layer, function),
        "subclassed model": lambda: subclassed(library.Model, function),
        "sequential": lambda: library.Sequential([inputs, *layers]),
        "unbuilt sequential": lambda: library.Sequential(layers),
        "functional": lambda: library.Model(inputs, functools.reduce(apply, layers, inputs)),
        "layer around a model": lambda: subclassed(
            library.layers.Layer, library.Sequential(layers)
        ),
    }
    return makers[kind](), norm


@pytest.mark.parametrize(
    "kind",
    [
        *("function", "method", "module", "layer", "subclassed model", "sequential"),
        *("unbuilt sequential", "functional", "layer around a model"),
    ],
)
def test_statistics_and_memory(kind, library):
    plain, norm = build(kind, library)
    wrapped, x = recompute_grad(plain), 1 + tf.zeros([ROWS, WIDTH])
    wrapped(x, training=False)

    def held_by_the_tape(function):
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x, training=True)
        held = tf.config.experimental.get_memory_info("CPU:0")["current"] - before
        return held, tape.gradient(y, x)

    held, gradient = held_by_the_tape(wrapped)
    np.testing.assert_allclose(norm.moving_mean.numpy(), 0.5)
    tf.function(lambda: wrapped(x, training=True))()
    np.testing.assert_allclose(norm.moving_mean.numpy(), 0.75)
    plainly_held, expected = held_by_the_tape(plain)
    assert held < 3 * ACTIVATION_BYTES < DEPTH * ACTIVATION_BYTES < plainly_held
    np.testing.assert_allclose(gradient, expected, atol=1e-4)


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["tf_keras", "keras3"])
@pytest.mark.parametrize("is_wired", [False, True])
def test_a_models_mask_reaches_the_next_layer(library, is_wired):
    layers = library.layers
    inner = library.Sequential([layers.Masking(), layers.Dense(2, bias_initializer="ones")])
    wrapped, pool = recompute_grad(inner), layers.GlobalAveragePooling1D()
    x = tf.constant([[[1.0, 2.0], [0.0, 0.0]]])
    if is_wired:
        inputs = library.Input([2, 2])
        pooled = library.Model(inputs, pool(wrapped(inputs)))(x)
    else:
        with tf.GradientTape():
            pooled = pool(wrapped(x))
    np.testing.assert_allclose(pooled, pool(inner(x)), atol=1e-6)
