"""Measures memory on the CPU."""

import tensorflow as tf

from benchmarks import allocations
from support import graph_passes


@graph_passes.as_users_have_them()
def activation_peak(step, choose=min, runs=3):
    """The bytes that `step` needs beyond what exists before it and the gradients it returns."""
    gradient_bytes = sum(grad.numpy().nbytes for grad in step())
    # Threads make some runs overlap more ops than others.
    return choose([allocations.peak(step) for _ in range(runs)]) - gradient_bytes


def training_step(forward, variables, mode):
    """Returns the gradients of the mean square of `forward()`'s outputs."""

    def step():
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_mean(tf.square(y)) for y in tf.nest.flatten(forward())])
        return tape.gradient(loss, variables())

    return step if mode == "eager" else tf.function(step, jit_compile=mode == "xla")
