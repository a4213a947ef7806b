import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from support import blocks, compare, modes

from official_revnet import recompute_grad, rev_block


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize("use_data_dep", [False, True])
@pytest.mark.parametrize("tupleize_grads", [False, True])
def test_dense_connections_called_many_times(mode, use_data_dep, tupleize_grads):
    dense = blocks.LazyDense()

    def grow(*features):
        return dense(tf.concat(features, -1)[:, -4:] * tf.add_n(features))

    def step(function):
        def forward(*features):
            features = list(features)
            for _ in range(3):
                features.append(function(*features))
            return features

        return compare.gradients(forward, inputs, lambda: dense.variables)

    inputs = blocks.streams([3, 4])
    wrapped = recompute_grad(use_data_dep=use_data_dep, tupleize_grads=tupleize_grads)(grow)
    actual = modes.run(mode, lambda: step(wrapped))
    assert max(map(compare.relative_error, actual, step(grow))) < 1e-5


@dataclasses.dataclass(frozen=True)
class Pair:
    tensor: object
    label: str


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_any_arguments_and_results(mode):
    weight = tf.Variable(2.0)

    def function(nested, factor, pair, *, rows, variable, absent=None):
        mixed = tf.sin(nested["a"][0] * nested["b"]) * factor * variable
        return {
            "pair": Pair(tf.gather(mixed, rows) * pair.tensor[0], pair.label),
            "ragged": tf.RaggedTensor.from_row_lengths(mixed, [1, 2]),
            "same": nested["b"],
            "count": tf.size(mixed),
            "absent": absent,
        }

    def step(function):
        def forward(a, b):
            rows = tf.constant([2, 0])
            result = function({"a": [a], "b": b}, 3, Pair(a, "x"), rows=rows, variable=weight)
            assert (result["pair"].label, result["absent"]) == ("x", None)
            scale = tf.cast(result["count"], tf.float32)
            return result["pair"].tensor * scale, result["ragged"][1], result["same"]

        return compare.gradients(forward, inputs, lambda: [weight])

    inputs = blocks.streams([3, 4])
    actual = modes.run(mode, lambda: step(recompute_grad(function)))
    assert max(map(compare.relative_error, actual, step(function))) < 1e-5


@pytest.mark.parametrize("mode", ["eager", "function", "xla"])
def test_is_recomputing_is_false_then_true(mode):
    seen, dense = [], blocks.LazyDense()
    dense(tf.ones([1, 4]))

    class Owner:
        @recompute_grad
        def method(self, x, is_recomputing=False):
            seen.append(is_recomputing)
            return dense(x)

    modes.run(mode, lambda x: compare.gradients(Owner().method, [x]), tf.ones([2, 4]))
    assert seen == [False, True]


def test_v1_default_names_are_found_again():
    @recompute_grad
    def layer(x):
        with tf.compat.v1.variable_scope(None, default_name="dense"):
            return tf.tanh(x @ tf.compat.v1.get_variable("kernel", [4, 4]))

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.constant(np.random.rand(3, 4), tf.float32)
        outputs = layer(layer(x))
        first, second = tf.compat.v1.trainable_variables()
        plain = tf.tanh(tf.tanh(x @ first) @ second)
        grads = [tf.gradients(compare.wavy_loss(y), [x, first, second]) for y in (outputs, plain)]
        assert len(tf.compat.v1.global_variables()) == 2
        session.run(tf.compat.v1.global_variables_initializer())
        actual, expected = session.run(grads)
    assert compare.relative_error(actual, expected) < 1e-6


@pytest.mark.filterwarnings("error:.*unbuilt state")
def test_wrapped_layers_and_models_stay_tracked_and_reload(library, tmp_path):
    layers = library.layers
    inner = library.Sequential([layers.Dense(4, use_bias=False), layers.BatchNormalization()])
    inputs = library.Input([3, 4])
    x = recompute_grad(inner)(inputs)
    x = recompute_grad(layers.MultiHeadAttention(1, 2, use_bias=False))(x, x, use_causal_mask=True)
    model = library.Model(inputs, x)
    before, data = model.get_weights(), np.random.rand(6, 3, 4).astype("f")
    assert len(before) == 9

    model.compile("sgd", "mse")
    model.fit(data, data, verbose=0)

    assert not any(map(np.array_equal, before, model.get_weights()))
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(
        library.models.load_model(tmp_path / "model.keras")(data), model(data), atol=1e-6
    )


def test_wrapped_module_stays_tracked():
    wrapped = recompute_grad(blocks.LazyDense())
    wrapped(tf.ones([1, 4]))
    assert len(wrapped.trainable_variables) == 1


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_nests_with_itself_and_with_rev_block(mode):
    f, g = blocks.LazyDense(), blocks.LazyDense()

    def step(wrap, block):
        outer = wrap(lambda x1, x2: block(x1, x2, wrap(lambda x: f(x * x1)), g, 2))
        return compare.gradients(outer, inputs, lambda: f.variables + g.variables)

    inputs = blocks.streams([3, 4])
    actual = modes.run(mode, lambda: step(recompute_grad, rev_block))
    assert compare.relative_error(actual, step(lambda function: function, blocks.plain)) < 1e-5


def test_autograph_still_converts_the_function():
    def halve_until_small(x):
        while tf.reduce_max(x) > 1:
            x /= 2
        return x

    x = tf.constant([7.0, 1.0])
    actual = tf.function(lambda: compare.gradients(recompute_grad(halve_until_small), [x]))()
    assert compare.relative_error(actual, compare.gradients(halve_until_small, [x])) < 1e-6


def test_a_function_on_symbolic_keras_tensors_is_refused(library):
    with pytest.raises(TypeError, match="would do nothing"):
        recompute_grad(lambda x: x)(library.Input([2]))
