import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import blocks, compare, modes

from official_revnet import RevBlock, rev_block


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize("kind", blocks.KINDS)
def test_unbuilt_callables_shared_and_per_layer(kind, mode):
    f, g = blocks.Callables(kind, 1), blocks.Callables(kind, 3)
    streams = blocks.streams([2, 5, 4])

    def step(block):
        return compare.gradients(
            lambda *x: block(*x, f.all[0], g.all, 3), streams, lambda: f.variables + g.variables
        )

    actual = modes.run(mode, lambda: step(rev_block))

    assert len(actual) > 5
    assert max(map(compare.relative_error, actual, step(blocks.plain))) < 1e-4


@pytest.mark.parametrize("shape", [[], [3], [2, 3, 1, 2, 2]])
def test_any_rank(shape):
    streams = blocks.streams(shape)
    actual, expected = (
        compare.gradients(lambda *x, block=block: block(*x, tf.sin, tf.tanh, 2), streams)
        for block in (rev_block, blocks.plain)
    )
    assert compare.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize("is_training", [True, False])
def test_side_inputs_get_gradients(mode, is_training):
    def f(x, sides):
        return tf.tanh(x * sides[0] + sides[1])

    def g(x, side):
        return tf.sin(x * side)

    def ours(x1, x2, a, b):
        return rev_block(x1, x2, f, g, 2, [a, 2 * b], a, is_training)

    def plain(x1, x2, a, b):
        return blocks.plain(x1, x2, lambda x: f(x, [a, 2 * b]), lambda x: g(x, a), 2)

    inputs = blocks.streams([3, 4], count=4)
    actual = modes.run(mode, lambda *x: compare.gradients(ours, x), *inputs)
    assert max(map(compare.relative_error, actual, compare.gradients(plain, inputs))) < 1e-4


@pytest.mark.parametrize("jit_compile", [False, True])
def test_gradient_through_a_graph_loop(jit_compile):
    f, g = blocks.Callables("tf_keras", 1), blocks.Callables("module", 1)
    inputs = blocks.streams([3, 4], count=3)

    def looped(block, x1, x2, side):
        def body(i, x1, x2):
            scale = side * x1
            return i + 1, *block(x1, x2, lambda x: f.all[0](x * scale) + side, g.all[0], 2)

        return tf.while_loop(lambda i, *_: i < 2, body, (0, x1, x2), maximum_iterations=2)[1:]

    def step(block):
        return compare.gradients(
            lambda *x: looped(block, *x), inputs, lambda: f.variables + g.variables
        )

    expected = step(blocks.plain)
    actual = tf.function(lambda: step(rev_block), jit_compile=jit_compile)()
    assert max(map(compare.relative_error, actual, expected)) < 1e-4


def v1_dense(x):
    with tf.compat.v1.variable_scope(None, default_name="dense"):
        return tf.tanh(x @ tf.compat.v1.get_variable("kernel", [4, 4]))


def test_v1_graph_gives_each_layer_its_own_variables_and_reuses_them():
    def f(x):
        return v1_dense(v1_dense(x))

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        streams = [tf.constant(each) for each in np.random.rand(2, 3, 4).astype("f")]
        with tf.compat.v1.variable_scope("model"):
            ours = rev_block(*streams, f, v1_dense, 2)
            again = rev_block(*streams, f, v1_dense, 2)
        with tf.compat.v1.variable_scope("model", reuse=True):
            reused = rev_block(*streams, lambda x: f(x), v1_dense, 2, is_training=False)
        variables = tf.compat.v1.trainable_variables()
        kernels = iter(variables)
        x1, x2 = streams
        for _ in range(2):
            x1 += tf.tanh(tf.tanh(x2 @ next(kernels)) @ next(kernels))
            x2 += tf.tanh(x1 @ next(kernels))
        grads = [
            tf.gradients(compare.wavy_loss(outputs), streams + variables)
            for outputs in (ours, again, reused, (x1, x2))
        ]
        names = [variable.op.name for variable in tf.compat.v1.global_variables()]
        session.run(tf.compat.v1.global_variables_initializer())
        *actual, expected = session.run(grads)

    assert names == [
        f"model/revblock/revlayer_{layer}/{path}/kernel"
        for layer in range(2)
        for path in ("f/dense", "f/dense_1", "g/dense")
    ]
    assert max(compare.relative_error(each, expected) for each in actual) < 1e-5


def test_v1_blocks_of_other_functions_do_not_share_variables():
    with tf.Graph().as_default():
        x = tf.ones([1, 4])
        for _ in range(2):
            rev_block(x, x, lambda x: v1_dense(x), tf.tanh)
        assert len(tf.compat.v1.global_variables()) == 2


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_get_variable_outside_a_v1_graph(mode):
    block = RevBlock(v1_dense, v1_dense, 2)
    streams = blocks.streams([3, 4])
    actual = modes.run(
        mode, lambda: compare.gradients(block.forward, streams, lambda: block.trainable_variables)
    )
    block.forward(*streams)

    dense = [lambda x, kernel=kernel: tf.tanh(x @ kernel) for kernel in block.trainable_variables]
    assert len(dense) == 4
    expected = compare.gradients(
        lambda *x: blocks.plain(*x, dense[::2], dense[1::2], 2), streams, lambda: block.variables
    )
    assert compare.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("kind", blocks.KINDS)
def test_backward_and_forward_invert_each_other(kind):
    block = RevBlock(blocks.Callables(kind, 4).all, blocks.Callables(kind, 1).all[0], 4)
    streams = blocks.streams([3, 4])
    outputs = block.forward(*streams)
    assert compare.relative_error(outputs, streams) > 0.1
    np.testing.assert_allclose(block.backward(*outputs), streams, atol=1e-5)
    np.testing.assert_allclose(block.forward(*block.backward(*streams)), streams, atol=1e-5)


def residual_model(library):
    layers = library.layers
    return library.Sequential(
        [layers.Dense(4, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.2)]
    )


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_moves_every_weight_and_the_model_reloads(library, jit_compile, tmp_path):
    x1, x2, side = (library.Input([4]) for _ in range(3))
    first = RevBlock([residual_model(library) for _ in range(2)], residual_model(library), 2)
    second = RevBlock(
        blocks.gated(library)(), library.layers.Dense(4, "tanh"), f_side_input=[side], exact=True
    )
    third = RevBlock(library.layers.Dense(4, "tanh"), library.layers.Dense(4, "tanh"))
    joined = library.layers.Concatenate()(list(second(first.forward(x1, x2))))
    model = library.Model([x1, x2, side], third(joined))
    assert isinstance(first, RevBlock)
    assert isinstance(first, library.layers.Layer)
    inputs, targets = list(np.random.rand(3, 10, 4).astype("f")), np.random.rand(10, 8)
    before = model.get_weights()
    assert len(before) == 3 * 5 + 4 * 2

    model.compile("sgd", "mse", jit_compile=jit_compile)
    model.fit(inputs, targets, batch_size=5, verbose=0)

    assert not any(map(np.array_equal, before, model.get_weights()))
    model.save(tmp_path / "model.keras")
    loaded = library.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(inputs), model(inputs))


def test_saved_model_needs_no_replay_and_can_be_trained(library, tmp_path):
    root = tf.Module()
    root.block = RevBlock(library.layers.Dense(4, "tanh"), library.layers.Dense(4, "tanh"), 2)
    streams = blocks.streams([3, 4])
    expected = compare.gradients(root.block.forward, streams, lambda: root.block.trainable_weights)
    root.kept = [blocks.tf_variable(weight) for weight in root.block.weights]
    root.forward = tf.function(lambda x1, x2: root.block.forward(x1, x2))
    root.forward(*streams)

    tf.saved_model.save(root, str(tmp_path))

    loaded = tf.saved_model.load(str(tmp_path))
    actual = compare.gradients(loaded.forward, streams, lambda: loaded.kept)
    assert compare.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_layers": 0}, "at least 1"),
        ({"f": [tf.sin], "num_layers": 2}, "lists 1 callables, but num_layers is 2"),
        ({"g": None}, "Give a function"),
        ({"f": lambda x: x[:, :1]}, "must keep the shape"),
        ({"g": lambda x: (x, x)}, "must return one tensor"),
        ({"x2": np.ones([2, 4])}, "float32 and float64"),
        ({"x1": keras.Input([4])}, "Use the layer RevBlock"),
        ({"x1": tf_keras.Input([4])}, "Use the layer RevBlock"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    x = tf.ones([2, 4])
    with pytest.raises((ValueError, TypeError), match=message):
        rev_block(**{"x1": x, "x2": x, "f": tf.sin, "g": tf.sin, **arguments})


def test_shape_change_is_refused_when_shapes_are_unknown():
    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def forward(x):
        return rev_block(x, x, lambda x: x[:1], tf.sin)

    with pytest.raises(tf.errors.InvalidArgumentError, match="must keep the shape"):
        forward(tf.ones([3, 4]))


def test_odd_channel_count_is_refused():
    with pytest.raises(ValueError, match="even number of channels, not 5"):
        RevBlock(tf.sin, tf.sin)(tf.ones([2, 5]))
