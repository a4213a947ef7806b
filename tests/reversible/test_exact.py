import numpy as np
import pytest
import tensorflow as tf
from support import blocks, compare, modes

from official_revnet import RevNet, rev_block
from official_revnet.modeling import inner_blocks
from official_revnet.reversible import arithmetic


def deep_network(policy, **options):
    return RevNet(
        38, layout="paper", stem="cifar", filters=[8], block_repeats=[18], dtype=policy, **options
    )


def step(model, images):
    return compare.gradients(
        # Scaled, as float16 losses are.
        lambda x: 32 * model(x, training=True)["0"],
        [images],
        lambda: model.trainable_variables,
    )


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("mode", ["eager", "function"])
def test_every_input_is_rebuilt_bit_for_bit_at_18_units(policy, mode, monkeypatch):
    model, stored = (deep_network(policy, exact=True, backprop=b) for b in ("reverse", "store"))
    stored.set_weights(model.get_weights())
    images, seen = tf.random.normal([4, 8, 8, 3]), []
    expected = modes.run(mode, step, stored, images)
    call = inner_blocks.InnerBlock.call

    def spy(self, inputs, training=None):
        seen.append(inputs)
        return call(self, inputs, training)

    monkeypatch.setattr(inner_blocks.InnerBlock, "call", spy)
    actual, inputs = modes.run(mode, lambda: (step(model, images), seen))

    assert len(inputs) == 2 * 36
    np.testing.assert_array_equal(compare.flat(inputs[36:][::-1]), compare.flat(inputs[:36]))
    assert compare.degrees(actual, expected) < 0.01


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_under_xla_a_stream_and_16_more_bits_hold_every_total(dtype):
    split, join = (
        tf.function(each, jit_compile=True)
        for each in (arithmetic.split_total, arithmetic.total_of)
    )
    for start in range(-(2**24), 2**24, 2**21):  # The allocator never gives memory back.
        steps = tf.maximum(tf.range(start, start + 2**21), 1 - 2**24)
        totals = tf.cast(steps, tf.float32) * (arithmetic.LIMIT / 2**24)
        stream, rest = split(totals, dtype)
        assert (stream.dtype, rest.dtype) == (dtype, tf.int16)
        assert tf.reduce_all(join(stream, rest) == totals)
        nearest = tf.cast(tf.cast(totals, dtype), tf.float32)
        assert tf.reduce_all(abs(tf.cast(stream, tf.float32) - totals) <= abs(nearest - totals))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_under_xla_nothing_drifts(policy):
    model = RevNet(38, stem="cifar", filters=[8], block_repeats=[3], dtype=policy, exact=True)
    errors = []
    model.layers[-1].on_drift = errors.append
    _, (error,) = modes.run(
        "xla", lambda x: (step(model, x), errors), tf.random.normal([4, 8, 8, 3])
    )
    assert error == 0


def test_without_it_bfloat16_drifts_and_the_stage_reports_that():
    model, stored = (deep_network("mixed_bfloat16", backprop=b) for b in ("reverse", "store"))
    stored.set_weights(model.get_weights())
    images, reported = tf.random.normal([4, 8, 8, 3]), []
    model.layers[-1].on_drift = lambda error: reported.append(float(error))

    assert compare.degrees(step(model, images), step(stored, images)) > 1
    assert len(reported) == 1
    assert reported[0] > 0.01


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
def test_the_rounding_barely_changes_results_and_gradients(dtype):
    streams = blocks.streams([8, 4], dtype)
    actual, expected = (
        compare.gradients(forward, streams)
        for forward in (
            lambda *x: rev_block(*x, tf.sin, tf.tanh, 3, exact=True),
            lambda *x: blocks.plain(*x, tf.sin, tf.tanh, 3),
        )
    )
    assert compare.relative_error(actual, expected) < (2e-3 if dtype == tf.float32 else 1e-10)


def overflow_and_return(x):
    return rev_block(x, x, [lambda x: x * 5000, lambda x: x * -5000], tf.zeros_like, 2, exact=True)


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_a_stream_that_leaves_the_range_is_an_error(mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="left the range"):
        modes.run(mode, overflow_and_return, tf.ones([2]))


def test_under_xla_which_cannot_raise_it_is_nan():
    assert np.isnan(modes.run("xla", overflow_and_return, tf.ones([2]))).all()
    assert np.isfinite(modes.run("xla", overflow_and_return, tf.fill([2], 0.5))).all()
