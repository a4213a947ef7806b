"""The ways in which a step can be run."""

import orbit
import tensorflow as tf

MODES = ("eager", "function", "xla", "orbit_loop")


def run(mode, step, *args):
    """Runs `step` once and returns its result."""
    if mode == "eager":
        return step(*args)
    if mode != "orbit_loop":
        return tf.function(step, jit_compile=mode == "xla")(*args)

    results = []

    def keep_result(iterator):
        result = tf.nest.map_structure(tf.convert_to_tensor, step(*args))
        if not results:
            with tf.init_scope():
                results.append(tf.nest.map_structure(_variable_like, result))
        tf.nest.map_structure(lambda kept, value: kept.assign(value), results[0], result)

    tf.function(orbit.utils.create_tf_while_loop_fn(keep_result))(None, tf.constant(1))
    return tf.nest.map_structure(tf.convert_to_tensor, results[0])


def _variable_like(tensor):
    return tf.Variable(tf.zeros([], tensor.dtype), shape=tf.TensorShape(None), trainable=False)
