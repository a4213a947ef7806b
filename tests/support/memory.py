"""Measures memory on the CPU."""

import gc

import tensorflow as tf


def activation_peak(step):
    """The bytes that `step` needs beyond what exists before it and the gradients it returns."""
    step()
    peaks = []
    for _ in range(3):
        gc.collect()
        tf.config.experimental.reset_memory_stats("CPU:0")
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        grads = step()
        peak = tf.config.experimental.get_memory_info("CPU:0")["peak"]
        peaks.append(peak - before - sum(grad.numpy().nbytes for grad in grads))
        del grads
    assert min(peaks) > 0, "The allocator does not report its peak."
    # Threads make some runs overlap more ops than others.
    return min(peaks)


def training_step(forward, variables, mode):
    """Returns the gradients of the mean square of `forward()`'s outputs."""

    def step():
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_mean(tf.square(y)) for y in tf.nest.flatten(forward())])
        return tape.gradient(loss, variables())

    return step if mode == "eager" else tf.function(step)
