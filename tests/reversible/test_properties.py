"""Random stacks of layers agree with plain autodiff."""

import hypothesis
import keras
import tensorflow as tf
import tf_keras
from hypothesis import strategies as st
from support import blocks, compare, modes

from official_revnet import recompute_grad, rev_block

LAYERS = {
    "dense": lambda layers, width, dtype: layers.Dense(width, "tanh", dtype=dtype),
    "batch_norm": lambda layers, _, dtype: layers.BatchNormalization(epsilon=0.5, dtype=dtype),
    "layer_norm": lambda layers, _, dtype: layers.LayerNormalization(epsilon=0.5, dtype=dtype),
    "gelu": lambda layers, _, dtype: layers.Activation("gelu", dtype=dtype),
    "softmax": lambda layers, _, dtype: layers.Softmax(dtype=dtype),
}
stacks = st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=3)


@hypothesis.settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[hypothesis.Phase.generate],  # Shrinking a failure would take minutes.
)
@hypothesis.given(
    library=st.sampled_from([tf_keras, keras]),
    pool=st.lists(stacks, min_size=1, max_size=3),
    picks=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=3),
    shape=st.lists(st.integers(2, 4), min_size=2, max_size=4),
    dtype=st.sampled_from(["float32", "float64"]),
    mode=st.sampled_from(modes.MODES),
    training=st.booleans(),
    recomputed=st.booleans(),
    closes_over=st.booleans(),
    container=st.sampled_from([None, list, dict]),
    weights_change=st.booleans(),
)
def test_agrees_with_plain_autodiff(
    library,
    pool,
    picks,
    shape,
    dtype,
    mode,
    training,
    recomputed,
    closes_over,
    container,
    weights_change,
):
    library.utils.set_random_seed(0)
    layers = [[LAYERS[name](library.layers, shape[-1], dtype) for name in names] for names in pool]
    streams = blocks.streams(shape, dtype)

    def forward(block, wrap, x1, x2):
        gate, terms = tf.sigmoid(x1 * x2), (container or list)()

        def stack(index):
            def function(x):
                for layer in layers[index % len(layers)]:
                    x = layer(x, training=training)
                return x * gate if closes_over else x

            return function

        def network(x1, x2, terms):
            fs, gs = ([stack(pick[side]) for pick in picks] for side in (0, 1))
            y1, y2 = block(x1, x2, fs, gs, len(picks))
            if container:
                terms.append(y1 * x2) if container is list else terms.update(term=y1 * x2)
            return y1, y2

        return wrap(network)(x1, x2, terms), terms

    forward(blocks.plain, lambda function: function, *streams)
    weights = [weight for layer in tf.nest.flatten(layers) for weight in layer.weights]
    trainable = [weight for weight in weights if weight.trainable]
    start = [weight.numpy() for weight in weights]

    def step(block, recomputed):
        with tf.GradientTape() as tape:
            tape.watch(streams)
            wrap = recompute_grad if recomputed else lambda function: function
            loss = compare.wavy_loss(forward(block, wrap, *streams))
        for weight in trainable if weights_change else ():
            weight.assign(1.5 * weight + 0.1)
        return tape.gradient(loss, streams + trainable)

    expected = [step(blocks.plain, False), [weight.numpy() for weight in weights]]
    for weight, value in zip(weights, start, strict=True):
        weight.assign(value)
    actual = [modes.run(mode, step, rev_block, recomputed), weights]

    tolerance = 1e-4 if dtype == "float32" else 1e-7
    assert compare.relative_error(actual[0], expected[0]) < tolerance
    if weights:
        assert compare.relative_error(actual[1], expected[1]) < tolerance
