import numpy as np
import pytest
import tensorflow as tf

from official_revnet.modeling import pooling


def pooled_and_gradient(pool, images):
    with tf.GradientTape() as tape:
        tape.watch(images)
        pooled = pool(images)
    distinct = tf.reshape(tf.range(tf.size(pooled), dtype=tf.float32) + 1, tf.shape(pooled))
    return pooled, tape.gradient(pooled, images, distinct)


@pytest.mark.parametrize("size", [(8, 8), (7, 10), (1, 2), (2, 3)], ids=str)
def test_the_gathered_gradient_is_tensorflows_even_where_values_tie(size):
    images = tf.round(tf.random.normal([2, *size, 3]))
    actual = tf.function(
        lambda x: pooled_and_gradient(pooling.with_gathered_gradient, x),
        input_signature=[tf.TensorSpec([None, None, None, 3])],
        jit_compile=True,
    )(images)
    expected = pooled_and_gradient(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), images)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair)
