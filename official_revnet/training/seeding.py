"""Gives `trainer.seed` its effect."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
import tf_keras
from official.core import config_definitions

from official_revnet.hardware import devices
from official_revnet.reversible.compat import tf_internals


def seed(config: config_definitions.ExperimentConfig, step: int = 0) -> None:
    """Fixes the weights and the batches of what is built next, if the config has a seed.

    The step is added, so that a resumed run does not see its first batches again.
    """
    if (number := config.trainer.get("seed")) is not None:
        tf_keras.utils.set_random_seed((number + step) % 2**31)
        # A GPU would refuse several ops that have no deterministic form.
        if devices.is_cpu(config.runtime):
            tf.config.experimental.enable_op_determinism()


@contextlib.contextmanager
def compiling(with_xla: bool) -> Iterator[None]:
    """Lets XLA compile a seeded step. A pipeline that has started stays deterministic.

    It refuses the ops that a GPU cannot repeat exactly even on a CPU, which can.
    """
    is_suspended = with_xla and tf_internals.is_op_determinism_enabled()
    if is_suspended:
        tf_internals.disable_op_determinism()
    try:
        yield
    finally:
        if is_suspended:
            tf.config.experimental.enable_op_determinism()
