import numpy as np
import pytest
import tensorflow as tf

from official_revnet.reversible.replay import summaries


@pytest.mark.parametrize("size", [1, 1_000, 1_024, 5_000, 2**20])
@pytest.mark.parametrize("shape_is_known", [True, False])
def test_one_element_shows_and_rounding_does_not(size, shape_is_known):
    take = summaries.take
    if not shape_is_known:
        take = tf.function(take, input_signature=[tf.TensorSpec([None])])
    values = np.random.default_rng(0).normal(size=size).astype("f")

    def agrees(other, tolerance=summaries.TIGHT):
        return bool(summaries.agree(take(tf.constant(values)), take(tf.constant(other)), tolerance))

    assert agrees(values * np.float32(1.001))
    assert agrees(tf.cast(tf.cast(values, tf.bfloat16), tf.float32), summaries.LOOSE)
    for place in (0, size // 2, size - 1):
        assert not agrees(values + (np.arange(size) == place).astype("f"))


def test_empty_and_infinite_tensors_agree_with_themselves():
    for values in (tf.zeros([0, 3]), tf.constant([1.0, -np.inf, np.nan])):
        assert summaries.agree(summaries.take(values), summaries.take(values), summaries.TIGHT)
