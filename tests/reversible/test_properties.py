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
)
def test_agrees_with_plain_autodiff(library, pool, picks, shape, dtype, mode, training, recomputed):
    library.utils.set_random_seed(0)
    layers = [[LAYERS[name](library.layers, shape[-1], dtype) for name in names] for names in pool]
    streams = blocks.streams(shape, dtype)

    def stack(index):
        def function(x):
            for layer in layers[index % len(layers)]:
                x = layer(x, training=training)
            return x

        return function

    fs, gs = ([stack(pick[side]) for pick in picks] for side in (0, 1))
    blocks.plain(*streams, fs, gs, len(picks))
    weights = [weight for layer in tf.nest.flatten(layers) for weight in layer.weights]
    trainable = [weight for weight in weights if weight.trainable]
    start = [weight.numpy() for weight in weights]

    def step(block):
        return compare.gradients(
            lambda *x: block(*x, fs, gs, len(picks)), streams, lambda: trainable
        )

    expected = [step(blocks.plain), [weight.numpy() for weight in weights]]
    for weight, value in zip(weights, start, strict=True):
        weight.assign(value)
    actual = [
        modes.run(mode, step, recompute_grad(rev_block) if recomputed else rev_block),
        weights,
    ]

    tolerance = 1e-4 if dtype == "float32" else 1e-7
    assert compare.relative_error(actual[0], expected[0]) < tolerance
    if weights:
        assert compare.relative_error(actual[1], expected[1]) < tolerance
