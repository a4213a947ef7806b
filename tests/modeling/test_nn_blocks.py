import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.vision.modeling.layers import nn_blocks as garden_blocks
from support import compare, modes, reference_revnet

from official_revnet import nn_blocks

INNER = ("ResidualInner", "BottleneckResidualInner")


def unit(name="ResidualInner", filters=2, strides=1, blocks=nn_blocks, **options):
    inner = getattr(blocks, name)
    return blocks.ReversibleLayer(inner(filters, strides), inner(filters, 1), **options)


def layer_gradients(layer, inputs):
    return compare.gradients(
        lambda x: layer(x, training=True), [inputs], lambda: layer.trainable_variables
    )


@pytest.mark.parametrize("name", INNER)
@pytest.mark.parametrize(("filters", "strides"), [(2, 1), (4, 1), (4, 2)])
@pytest.mark.parametrize("manual_grads", [True, False])
def test_matches_model_gardens_plain_autodiff(name, filters, strides, manual_grads):
    inputs = tf.random.normal([3, 8, 8, 4 if name == "ResidualInner" else 16])
    ours = unit(name, filters, strides, manual_grads=manual_grads)
    theirs = unit(name, filters, strides, garden_blocks, manual_grads=False)
    ours.build(inputs.shape)
    theirs(inputs)
    reference_revnet.jiggle(theirs)
    ours.set_weights(theirs.get_weights())

    actual, expected = (layer_gradients(layer, inputs) for layer in (ours, theirs))

    assert compare.relative_error(actual, expected) < 1e-4
    assert compare.relative_error(ours.non_trainable_weights, theirs.non_trainable_weights) < 1e-6


@pytest.mark.parametrize("name", INNER)
def test_build_makes_the_weights_that_a_call_would(name):
    built, called = (getattr(nn_blocks, name)(4, 2) for _ in range(2))
    built.build([None, 9, 9, 6])
    outputs = called(tf.ones([1, 9, 9, 6]))
    assert [w.shape for w in built.weights] == [w.shape for w in called.weights] != []
    assert built.compute_output_shape([1, 9, 9, 6]) == outputs.shape


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("devices", [["CPU:0"], ["CPU:0", "CPU:1"]])
def test_first_call_inside_strategy_run(in_function, devices):
    strategy = tf.distribute.MirroredStrategy(devices)  # Makes no collective op.
    inputs = tf.random.normal([2, 6, 6, 4])
    with strategy.scope():
        layer = unit(filters=4, strides=2)

    def step():
        return strategy.run(lambda: layer_gradients(layer, inputs))

    grads = tf.function(step)() if in_function else step()

    plain = unit(filters=4, strides=2, manual_grads=False)
    plain.build(inputs.shape)
    plain.set_weights(layer.get_weights())
    for replica in strategy.experimental_local_results(grads):
        assert compare.relative_error(replica, layer_gradients(plain, inputs)) < 1e-4


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_any_layer_can_stride_and_each_is_replayed_once(mode):
    calls = []

    class Counted(tf_keras.Sequential):
        def call(self, inputs, **kwargs):
            calls.append(self.name)
            return super().call(inputs, **kwargs)

    f, g = (
        Counted(
            [tf_keras.layers.Conv2D(5, 3, strides, "same"), tf_keras.layers.BatchNormalization()],
            name=name,
        )
        for name, strides in (("f", 2), ("g", 1))
    )
    inputs = tf.random.normal([2, 7, 7, 4])
    expected = layer_gradients(nn_blocks.ReversibleLayer(f, g, manual_grads=False), inputs)
    calls.clear()
    layer = nn_blocks.ReversibleLayer(f, g)

    actual = modes.run(mode, lambda x: layer_gradients(layer, x), inputs)

    assert compare.relative_error(actual, expected) < 1e-4
    assert calls == ["f", "g", "g", "f"]
    assert (layer._f, layer._g) == (f, g)


def test_config_round_trip():
    layer = unit("BottleneckResidualInner", strides=2, manual_grads=False)
    inputs = tf.random.normal([2, 6, 6, 4])
    expected = layer(inputs)
    text = tf_keras.Sequential([tf_keras.Input([6, 6, 4]), layer]).to_json()
    copy = tf_keras.models.model_from_json(text)
    copy.set_weights(layer.get_weights())
    np.testing.assert_array_equal(copy(inputs), expected)


def test_odd_channel_count_is_refused():
    with pytest.raises(ValueError, match="even number of channels, not 5"):
        unit()(tf.ones([1, 4, 4, 5]))


def test_g_may_not_change_the_shape():
    layer = nn_blocks.ReversibleLayer(nn_blocks.ResidualInner(2, 1), nn_blocks.ResidualInner(2, 2))
    with pytest.raises(ValueError, match="must keep the shape"):
        layer(tf.ones([1, 2, 2, 4]))


def test_keras_3_is_refused_on_either_side():
    with pytest.raises(TypeError, match="never train"):
        nn_blocks.ReversibleLayer(keras.layers.Dense(2), keras.layers.Dense(2))
    with pytest.raises(TypeError, match="never train"):
        unit()(keras.Input([4, 4, 4]))
