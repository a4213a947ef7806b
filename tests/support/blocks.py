"""Small callables of each kind, and couplings in plain autodiff."""

import keras
import tensorflow as tf
import tf_keras

KINDS = ("function", "module", "tf_keras", "keras3")


def plain(x1, x2, f, g, num_layers=1):
    fs, gs = (each if isinstance(each, list) else [each] * num_layers for each in (f, g))
    for f, g in zip(fs, gs, strict=True):
        x1 = x1 + f(x2)
        x2 = x2 + g(x1)
    return x1, x2


def streams(shape, dtype=tf.float32, count=2):
    return [tf.random.normal(shape, dtype=dtype) for _ in range(count)]


def tf_variable(weight):
    return weight.value if isinstance(weight, keras.Variable) else weight


class LazyDense(tf.Module):
    """Draws its kernel at the first call."""

    kernel = None

    def __call__(self, x):
        if self.kernel is None:
            with tf.init_scope():
                self.kernel = tf.Variable(tf.random.normal([x.shape[-1]] * 2, 0, 0.5, x.dtype))
        return tf.tanh(tf.tensordot(x, self.kernel, 1))


class Callables:
    """`count` unbuilt dense maps of one kind."""

    def __init__(self, kind, count):
        library = {"tf_keras": tf_keras, "keras3": keras}.get(kind)
        self._owners = [
            library.layers.Dense(4, "tanh") if library else LazyDense() for _ in range(count)
        ]
        self.all = self._owners
        if kind == "function":
            self.all = [lambda x, owner=owner: owner(x) for owner in self._owners]

    @property
    def variables(self):
        return [variable for owner in self._owners for variable in owner.trainable_variables]


def gated(library):
    """A layer class that takes side inputs."""

    @library.saving.register_keras_serializable("tests")
    class Gated(library.layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.dense = library.layers.Dense(4, "tanh")

        def call(self, x, sides):
            return self.dense(x) * sides[0]

    return Gated
