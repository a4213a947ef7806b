"""Gives `trainer.seed` its effect."""

import tensorflow as tf
import tf_keras
from official.core import config_definitions

from official_revnet.garden import devices


def seed(config: config_definitions.ExperimentConfig, step: int = 0) -> None:
    """Fixes the weights and the batches of what is built next, if the config has a seed.

    The step is added, so that a resumed run does not see its first batches again.
    """
    if (number := config.trainer.get("seed")) is not None:
        tf_keras.utils.set_random_seed((number + step) % 2**31)
        # A GPU would refuse several ops that have no deterministic form.
        if devices.is_cpu(config.runtime):
            tf.config.experimental.enable_op_determinism()
