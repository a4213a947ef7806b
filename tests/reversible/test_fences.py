"""`Turns`, which orders the backward passes of calls that do not depend on each other."""

import functools

import numpy as np
import tensorflow as tf
from support import memory

from official_revnet import recompute_grad
from official_revnet.reversible import fences

LAYERS = 32


def branch(kernel, inputs):
    x = inputs["x"]
    for _ in range(LAYERS):
        x = tf.tanh(x @ kernel)
    return {"y": tf.reduce_sum(x, 0), "count": tf.size(x)}


def step_of(branches, x, kernels):
    def forward():
        return [each({"x": x * 2, "index": tf.constant(1)})["y"] for each in branches]

    return memory.training_step(forward, lambda: [x, *kernels], "function")


def test_turns_hold_one_replay_at_a_time_and_change_no_gradient():
    x = tf.Variable(tf.random.stateless_normal([4096, 32], [0, 0]))
    kernels = [tf.Variable(tf.random.stateless_normal([32, 32], [1, n], 0, 0.2)) for n in range(3)]
    plain, turns = [functools.partial(branch, kernel) for kernel in kernels], fences.Turns()
    joined = [turns.join(recompute_grad(each), is_first=each is plain[0]) for each in plain]
    in_turns, stored = (step_of(branches, x, kernels) for branches in (joined, plain))
    for actual, expected in zip(in_turns(), stored(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
    one_branch = LAYERS * x.numpy().nbytes
    assert memory.activation_peak(in_turns) < 1.35 * one_branch
