"""Dilated convolutions equal Keras's, whichever kernels run them."""

import pytest
import tensorflow as tf
import tf_keras
from support import commands, compare, memory

from official_revnet.modeling import factories
from official_revnet.reversible.compat import tf_internals


def steps(rate, mode, dtype="float32", channels=24):
    """Ours and Keras's, on the same weights."""
    images = tf.Variable(tf.random.normal([2, 17, 20, channels], dtype=dtype))
    ours = factories.LayerFactory().conv(8, 3, 1, dtype, "ours", rate)
    stock = tf_keras.layers.Conv2D(8, 3, 1, "same", None, rate, use_bias=False, dtype=dtype)
    for layer in (ours, stock):
        layer.build(images.shape)
    stock.set_weights(ours.get_weights())

    def step_of(layer):
        return memory.training_step(lambda: layer(images), lambda: [images, layer.kernel], mode)

    return step_of(ours), step_of(stock)


@pytest.mark.parametrize("mode", ["eager", "function", "xla"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rate", "channels"), [(2, 3), (12, 32), (36, 24)])
def test_gradients_equal_those_of_keras(rate, channels, dtype, mode):
    ours, stock = steps(rate, mode, dtype, channels)
    assert compare.relative_error(ours(), stock()) < 1e-5


@pytest.mark.skipif(not tf_internals.uses_onednn(), reason="needs oneDNN")
def test_onednn_makes_no_padded_copies():
    ours, stock = steps(36, "function")
    assert memory.activation_peak(ours) < 0.5 * memory.activation_peak(stock)


def test_it_trains_without_onednn(tmp_path):
    (program := tmp_path / "dilate.py").write_text(
        "import tensorflow as tf\n"
        "from official_revnet.modeling import factories\n"
        "layer = factories.LayerFactory('ones').conv(1, 3, 1, 'float32', 'dilated', 2)\n"
        "with tf.GradientTape() as tape:\n"
        "    total = tf.reduce_sum(layer(tf.ones([1, 5, 5, 1])))\n"
        "print(tape.gradient(total, layer.kernel)[0, :, 0, 0].numpy().tolist())\n"
    )
    result = commands.revnet(program=program, env={"TF_ENABLE_ONEDNN_OPTS": "0"}, fresh=True)
    assert result.succeeded().out == "[9.0, 15.0, 9.0]\n"
