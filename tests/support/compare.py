"""Distances between lists of gradients."""

import numpy as np
import tensorflow as tf


def flat(tensors):
    leaves = tf.nest.flatten(tensors)
    return np.concatenate([np.ravel(tf.cast(tf.convert_to_tensor(t), tf.float64)) for t in leaves])


def relative_error(actual, expected):
    actual, expected = flat(actual), flat(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def degrees(actual, expected):
    actual, expected = (vector / np.linalg.norm(vector) for vector in map(flat, (actual, expected)))
    chord, other = np.linalg.norm(actual - expected), np.linalg.norm(actual + expected)
    return np.degrees(2 * np.arctan2(chord, other))


def wavy_loss(outputs):
    """Gives every element of every output its own gradient."""
    leaves = [tf.cast(leaf, tf.float64) for leaf in tf.nest.flatten(outputs)]
    return tf.add_n([tf.reduce_mean(tf.sin(leaf + 1)) for leaf in leaves])


def gradients(forward, inputs, variables=lambda: ()):
    """Of `wavy_loss(forward(*inputs))`. `variables` is a function, as the call may create them."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = wavy_loss(forward(*inputs))
    return tape.gradient(loss, [*inputs, *variables()])
