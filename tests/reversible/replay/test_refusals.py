"""What cannot be replayed stops with its cause and its fix."""

import keras
import pytest
import tensorflow as tf
import tf_keras
from support import blocks, compare, modes
from tensorflow.python.autograph.impl.api import StagingError

from official_revnet import RevBlock, recompute_grad, rev_block

both_modes = pytest.mark.parametrize("mode", ["eager", "function"])


def differentiate(f, mode):
    streams = blocks.streams([8, 4])
    return modes.run(mode, lambda: compare.gradients(lambda *x: rev_block(*x, f, tf.sin), streams))


@both_modes
@pytest.mark.parametrize(
    "f",
    [
        lambda x: tf.random.shuffle(tf.stop_gradient(x)),
        lambda x: x * tf.random.gamma(x.shape, 1.0),
        lambda x: x * tf.raw_ops.RandomUniform(shape=x.shape, dtype=x.dtype),
        tf.function(lambda x: tf.nn.dropout(x, 0.5)),
    ],
)
def test_randomness_that_cannot_be_replayed(f, mode):
    with pytest.raises(ValueError, match=r"randomness cannot be replayed.*tf\.random\.Generator"):
        differentiate(f, mode)


def test_randomness_in_a_graph_loop():
    def f(x):
        return tf.while_loop(
            lambda _: True, lambda x: [tf.nn.dropout(x, 0.5)], [x], maximum_iterations=2
        )[0]

    with pytest.raises(ValueError, match="randomness cannot be replayed"):
        differentiate(f, "function")


@both_modes
def test_add_loss_and_activity_regularizers(library, mode):
    class Penalized(library.layers.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_sum(x))
            return x

    for layer in (Penalized(), library.layers.Dense(4, activity_regularizer="l2")):
        with pytest.raises(ValueError, match="add_loss or an activity_regularizer"):
            differentiate(layer, mode)


@both_modes
def test_weight_regularizers_are_not_refused(library, mode):
    layer = library.layers.Dense(4, kernel_regularizer="l2")
    differentiate(layer, mode)
    assert len(layer.losses) == 1


def stashing_gradient(block):
    stash, streams = [], [tf.constant([0.1, 0.2]), tf.constant([0.3, 0.4])]

    def f(x):
        stash.append(tf.exp(x))
        return tf.sin(x)

    return compare.gradients(lambda *x: (block(*x, f, tf.sin), stash[0]), streams)


def test_a_tensor_stored_on_the_side_is_refused_eagerly_and_right_in_a_graph():
    with pytest.raises(ValueError, match="stored on the side"):
        stashing_gradient(rev_block)
    actual = tf.function(lambda: stashing_gradient(rev_block))()
    assert compare.relative_error(actual, stashing_gradient(blocks.plain)) < 1e-6


@both_modes
def test_new_variables_on_every_call(library, mode):
    with pytest.raises(ValueError, match="creates new variables on every call"):
        differentiate(lambda x: library.layers.Dense(4)(x), mode)


@both_modes
def test_a_write_that_cannot_be_undone(mode):
    count = tf.Variable(0.0, trainable=False)

    def f(x):
        tf.raw_ops.AssignAddVariableOp(resource=count.handle, value=1.0)
        return x

    with pytest.raises(ValueError, match="replay cannot undo"):
        differentiate(f, mode)


def test_a_loop_variable_bound_late():
    layers = [tf_keras.layers.Dense(4) for _ in range(2)]

    def forward(x):
        for layer in layers:
            x = recompute_grad(lambda x: layer(x))(x)  # noqa: B023 (The mistake under test.)
        return x

    with pytest.raises(ValueError, match="bind loop variables"):
        compare.gradients(forward, [tf.ones([2, 4])])


@both_modes
@pytest.mark.parametrize(
    "forward", [recompute_grad(tf.sin), lambda x: rev_block(x, x, tf.sin, tf.sin)[1]]
)
def test_second_derivatives(forward, mode):
    def step(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = forward(x)
            slope = inner.gradient(y, x)
        return outer.gradient(slope, x)

    with pytest.raises((LookupError, StagingError), match="does not support second derivatives"):
        modes.run(mode, step, tf.constant(1.0))


def test_two_keras_versions_in_one_block():
    with pytest.raises(TypeError, match="never train"):
        RevBlock(keras.layers.Dense(2), tf_keras.layers.Dense(2))


@pytest.mark.parametrize("use", ["rev_block", "RevBlock", "recompute_grad"])
def test_layers_of_one_keras_in_a_model_of_the_other(library, use):
    other = keras if library is tf_keras else tf_keras
    dense = other.layers.Dense(2)
    inner = {
        "rev_block": lambda x: rev_block(x, x, dense, dense)[0],
        "RevBlock": RevBlock(dense, dense),
        "recompute_grad": recompute_grad(dense),
    }[use]

    class Outer(library.Model):
        def call(self, x):
            return inner(x)

    with pytest.raises(TypeError, match="never train"):
        Outer()(tf.ones([1, 4 if use == "RevBlock" else 2]))
    if use != "rev_block":
        with pytest.raises(TypeError, match="never train"):
            inner(library.Input([4]))
