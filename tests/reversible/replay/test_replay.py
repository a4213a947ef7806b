"""A replay sees what the first pass saw, and leaves nothing changed."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import blocks, compare, modes, pairwise

from official_revnet import recompute_grad, rev_block

GRAPH_AND_EAGER = ("eager", "function", "xla")


def assert_matches_plain(mode, make, inputs, tolerance=1e-4):
    """`make` returns F and its variables. Compares the gradients and the state left behind."""
    (ours, our_variables), (plain, plain_variables) = make(), make()
    for function in (ours, plain):
        function(inputs[0])
    for mine, theirs in zip(our_variables(), plain_variables(), strict=True):
        mine.assign(theirs)

    def step(block, function, variables):
        return compare.gradients(
            lambda *x: block(*x, function, function, 2),
            inputs,
            lambda: [variable for variable in variables() if variable.trainable],
        )

    actual = modes.run(mode, lambda: step(rev_block, ours, our_variables))
    assert compare.relative_error(actual, step(blocks.plain, plain, plain_variables)) < tolerance
    assert compare.relative_error(list(our_variables()), list(plain_variables())) < tolerance


def in_training(layer):
    return lambda x: layer(x, training=True), lambda: layer.variables


@pytest.mark.parametrize("mode", modes.MODES)
def test_batch_norm_is_updated_once(library, mode):
    def make():
        return in_training(library.layers.BatchNormalization(momentum=0.5))

    assert_matches_plain(mode, make, blocks.streams([3, 2, 2, 4]))


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_spectral_norm_rewrites_its_kernel_once(mode):
    def make():
        return in_training(keras.layers.SpectralNormalization(keras.layers.Dense(4, "tanh")))

    assert_matches_plain(mode, make, blocks.streams([3, 4]))


def counting():
    count, table = tf.Variable(0.0, trainable=False), tf.Variable([1.0, 2.0], trainable=False)

    def function(x):
        before = count.read_value()
        with tf.control_dependencies([before]):
            after = count.assign_add(1)
        return tf.sin(x * after + before) * tf.raw_ops.Mul(x=0.5, y=table)[0]

    return function, lambda: [count, table]


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize("nested_function", [False, True])
def test_state_that_the_result_depends_on(mode, nested_function):
    def make():
        function, variables = counting()
        return tf.function(function) if nested_function else function, variables

    assert_matches_plain(mode, make, blocks.streams([3, 4]))


def test_state_in_a_v1_graph():
    results = []
    for wrap in (recompute_grad, lambda function: function):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            function, variables = counting()
            x = tf.constant([0.1, 0.2])
            grad = tf.gradients(wrap(function)(x), x)
            session.run(tf.compat.v1.global_variables_initializer())
            results.append([session.run(grad), session.run(grad), session.run(variables())])
    assert compare.relative_error(*results) < 1e-6


@pytest.mark.parametrize("mode", GRAPH_AND_EAGER)
def test_state_that_changes_between_the_passes(mode):
    scale = tf.Variable(2.0, trainable=False)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = recompute_grad(lambda x: tf.raw_ops.Mul(x=x, y=scale))(x)
        scale.assign(5.0)
        return tape.gradient(y, x)

    assert modes.run(mode, step, tf.constant(1.0)) == 2
    assert scale.numpy() == 5


def test_mirrored_state_is_updated_once(strategy):
    with strategy.scope():
        total = tf.Variable(1.0, trainable=False, aggregation=tf.VariableAggregation.SUM)

    @recompute_grad
    def function(x):
        total.assign_add(tf.stop_gradient(x))
        return x * total

    def step():
        x = tf.constant(1.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    grads = tf.function(lambda: strategy.run(step))()
    assert [*map(float, strategy.experimental_local_results(grads)), total.numpy()] == [3, 3, 3]


def random_scalings(library):
    """Each multiplies by noise, so its gradient for an input of ones must equal its output."""
    generator = tf.random.Generator.from_seed(1)
    layers = library.layers
    noise = layers.GaussianNoise(1.0)
    return [
        *(
            in_training(layer)[0]
            for layer in (
                layers.Dropout(0.5),
                layers.Dropout(0.5, seed=3),
                layers.SpatialDropout1D(0.5),
                layers.GaussianDropout(0.5),
            )
        ),
        lambda x: x * noise(tf.zeros_like(x), training=True),
        lambda x: tf.nn.dropout(x, 0.5),
        lambda x: x * tf.random.truncated_normal(x.shape),
        lambda x: x * tf.cast(tf.random.uniform(x.shape, 1, 9, tf.int32), x.dtype),
        lambda x: x * generator.normal(x.shape),
        lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: tf.nn.dropout(x, 0.5), lambda: x),
    ]


@pytest.mark.parametrize("mode", ["eager", "function", "xla"])
def test_randomness_is_replayed_and_fresh_at_each_step(library, mode):
    functions = [recompute_grad(function) for function in random_scalings(library)]

    def step(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            outputs = [function(x) for function in functions]
        return outputs, [tape.gradient(output, x) for output in outputs]

    if mode != "eager":
        step = tf.function(step, jit_compile=mode == "xla")
    (outputs, grads), (later, _) = (step(tf.ones([4, 4, 8])) for _ in range(2))

    np.testing.assert_allclose(grads, outputs, atol=1e-6)
    assert not any(map(np.array_equal, outputs, later))


def test_dropout_in_a_v1_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.ones([64])
        layer = tf_keras.layers.Dropout(0.5)
        output = recompute_grad(lambda x: layer(x, training=True))(x)
        output, (grad,) = session.run([output, tf.gradients(output, x)])
    assert 0 < np.count_nonzero(output) < 64
    np.testing.assert_array_equal(grad, output)


def test_an_initializers_draw_is_not_mistaken_for_dropout():
    dense = blocks.LazyDense()
    x = tf.ones([4, 4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = recompute_grad(lambda x: 0 * dense(x) + tf.nn.dropout(x, 0.5))(x)
    np.testing.assert_array_equal(tape.gradient(output, x), output)


@pytest.mark.parametrize("mode", GRAPH_AND_EAGER)
def test_attention_dropout_and_training_inherited_from_the_calling_layer(library, mode):
    class Attending(library.layers.Layer):
        def __init__(self):
            super().__init__()
            self.attention = library.layers.MultiHeadAttention(2, 4, dropout=0.5, use_bias=False)

        def call(self, x, keys):
            def f(values):
                return self.attention(keys, values, keys)

            return rev_block(x, x, f, f, 2)[1]

    layer = Attending()
    x, keys, weights = blocks.streams([2, 6, 4], count=3)
    unchanged = layer(x, keys, training=False)

    def step():
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, keys, training=True)
            loss = tf.reduce_sum(output * weights)
        return output, loss, tape.gradient(loss, x)

    output, loss, grad = modes.run(mode, step)
    assert compare.relative_error(output, unchanged) > 0.05
    # For fixed masks the loss is linear in x.
    np.testing.assert_allclose(tf.reduce_sum(grad * x), loss, rtol=1e-4)


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_a_method_reads_weights_in_the_layers_mixed_precision(library, mode):
    class Scaling(library.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=[4], initializer="random_normal")

        def scaled(self, x):
            return tf.tanh(x * self.scale)

        def call(self, x, recomputed=False):
            return (recompute_grad(self.scaled) if recomputed else self.scaled)(x)

    layer, inputs = Scaling(dtype="mixed_float16"), blocks.streams([3, 4], count=1)

    def step(recomputed):
        return compare.gradients(
            lambda x: layer(x, recomputed=recomputed), inputs, lambda: layer.trainable_weights
        )

    expected = step(False)
    assert compare.relative_error(modes.run(mode, lambda: step(True)), expected) < 2e-3


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_frozen_watched_and_unused_variables(mode):
    frozen, watched = (tf.Variable(0.5, trainable=False) for _ in range(2))
    unused, only_read = tf.Variable(1.0), tf.Variable(1.0)

    def f(x):
        only_read.read_value()
        return tf.sin(x * frozen * watched)

    def step(block):
        with tf.GradientTape() as tape:
            tape.watch(watched)
            loss = compare.wavy_loss(block(*streams, f, f, 2))
        grad, *others = tape.gradient(loss, [watched, frozen, unused, only_read])
        assert others == [None] * 3
        return grad

    streams = blocks.streams([3])
    assert (
        compare.relative_error(modes.run(mode, lambda: step(rev_block)), step(blocks.plain)) < 1e-5
    )


@pytest.mark.parametrize("mode", GRAPH_AND_EAGER)
def test_embeddings_keep_sparse_gradients(mode):
    table, rows = tf.Variable(tf.random.normal([50, 4])), tf.constant([3, 7, 3])

    def f(x):
        return tf.sin(x * tf.nn.embedding_lookup(table, rows))

    def step(block):
        grads = compare.gradients(lambda *x: block(*x, f, f, 2), streams, lambda: [table])
        assert isinstance(grads[-1], tf.IndexedSlices)
        return [tf.convert_to_tensor(grad) for grad in grads]

    streams = blocks.streams([3, 4])
    assert (
        compare.relative_error(modes.run(mode, lambda: step(rev_block)), step(blocks.plain)) < 1e-5
    )


@pytest.mark.parametrize("mode", [*GRAPH_AND_EAGER, "tape_outside"])
def test_closed_over_tensors(mode):
    weight = tf.Variable(tf.random.normal([4]))
    small, large = tf.random.normal([4]), tf.random.normal([300, 4])

    def forward(block, x1, x2):
        derived = tf.sin(weight * x1)

        def f(x):
            return tf.tanh(x * derived + small * x2 + weight + tf.reduce_mean(large, 0))

        return block(x1, x2, [f, lambda _: derived], f, 2)

    def step(function):
        with tf.GradientTape() as tape:
            sources = [*streams, small, large, weight]
            tape.watch(sources)
            loss = compare.wavy_loss(function(*streams))
        return tape.gradient(loss, sources)

    streams = blocks.streams([3, 4])
    if mode == "tape_outside":
        # A function turns a small closed-over tensor into a constant, with or without us.
        small = tf.Variable(small)
        actual = step(tf.function(lambda *x: forward(rev_block, *x)))
    else:
        actual = modes.run(mode, lambda: step(lambda *x: forward(rev_block, *x)))
    expected = step(lambda *x: forward(blocks.plain, *x))
    assert max(map(compare.relative_error, actual, expected)) < 1e-4


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_persistent_tape(library, mode):
    f, _ = in_training(library.layers.BatchNormalization())

    def step(block):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(streams)
            losses = [compare.wavy_loss(y) for y in block(*streams, f, tf.sin, 2)]
        return [tape.gradient(loss, streams) for loss in (*losses, losses[0])]

    streams = blocks.streams([5, 4])
    expected = step(blocks.plain)
    assert compare.relative_error(modes.run(mode, lambda: step(rev_block)), expected) < 1e-4


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_keras_masks_go_in_and_come_out(library, mode):
    layers = library.layers
    embedding = layers.Embedding(5, 4, mask_zero=True)
    recurrent, pool = layers.GRU(4, return_sequences=True), layers.GlobalAveragePooling1D()
    tokens = tf.constant([[1, 0, 2], [3, 4, 0]])

    def step(layer):
        with tf.GradientTape() as tape:
            loss = compare.wavy_loss(pool(layer(embedding(tokens))))
        grads = tape.gradient(loss, embedding.trainable_weights + recurrent.trainable_weights)
        return [tf.convert_to_tensor(grad) for grad in grads]

    expected = step(recurrent)
    for wrapped in (recompute_grad(recurrent), recompute_grad(lambda x: recurrent(x))):
        assert compare.relative_error(modes.run(mode, step, wrapped), expected) < 1e-5


@pytest.mark.parametrize(
    ("library", "mode", "engine"),
    pairwise.every_pair([tf_keras, keras], ["eager", "function"], ["recompute_grad", "rev_block"]),
    ids=lambda value: getattr(value, "__name__", value),
)
def test_jacobians_through_an_lstm(library, mode, engine):
    lstm = library.layers.LSTM(2, return_sequences=True, dtype="float64")
    x = tf.random.normal([2, 3, 2], dtype=tf.float64)
    lstm(x)

    def forward(x, block=rev_block, wrap=recompute_grad):
        if engine == "rev_block":
            return block(x, tf.sin(x), lstm, tf.tanh)[1]
        return wrap(lambda x: lstm(x))(x)

    def step(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = forward(x)
        return tape.jacobian(y, x), tape.batch_jacobian(y, x)

    jacobian, batch_jacobian = modes.run(mode, step, x)

    shifts = 1e-6 * np.eye(12).reshape(12, 2, 3, 2)
    shifted = tf.reshape([x + shifts, x - shifts], [-1, 3, 2])
    above, below = np.reshape(forward(shifted, blocks.plain, lambda same: same), [2, 12, 12])
    numeric = ((above - below).T / 2e-6).reshape(2, 3, 2, 2, 3, 2)
    np.testing.assert_allclose(jacobian, numeric, atol=1e-7)
    np.testing.assert_allclose(batch_jacobian, np.einsum("bijbkl->bijkl", numeric), atol=1e-7)


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_jacobian_with_state_and_dropout(library, mode):
    norm, dropout = library.layers.BatchNormalization(), library.layers.Dropout(0.5)
    x = tf.ones([2, 6])
    norm(x)

    def step():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = recompute_grad(lambda x: dropout(norm(x), training=True))(x)
        return y, tape.jacobian(y, x)

    y, jacobian = modes.run(mode, step)
    np.testing.assert_allclose(np.reshape(jacobian, [12, 12]), np.diag(np.ravel(y)), atol=1e-6)
