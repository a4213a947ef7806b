"""The private names of TensorFlow and Keras that hold a process's seeds and its determinism."""

import contextlib
from collections.abc import Iterator

from tensorflow.python.eager import context
from tensorflow.python.framework import config
from tf_keras.src import backend


def has_global_seed() -> bool:
    return context.global_seed() is not None


@contextlib.contextmanager
def seeds_and_determinism_restored() -> Iterator[None]:
    """Puts both back on leaving. TensorFlow's public functions can only set them."""
    eager, keras_seeds = context.context(), backend._SEED_GENERATOR
    seed, op_seeds = eager._seed, getattr(eager, "_rng", None)
    generator = getattr(keras_seeds, "generator", None)
    states = [(each, each.getstate()) for each in (op_seeds, generator) if each]
    was_deterministic = config.is_op_determinism_enabled()
    try:
        yield
    finally:
        if not was_deterministic:
            config.disable_op_determinism()
        if eager._seed != seed:
            context.set_global_seed(seed)
        eager._rng, keras_seeds.generator = op_seeds, generator
        for each, state in states:
            each.setstate(state)
