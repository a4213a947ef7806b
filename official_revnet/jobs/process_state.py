"""Lets jobs share a process with one another, and with the user's own code."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Loads TensorFlow and the plugin, and gives a job the global settings of a new process.

    Afterwards the settings are as they were found.
    """
    import tf_keras

    from official_revnet import registry_imports  # noqa: F401

    policy = tf_keras.mixed_precision.global_policy()
    tf_keras.mixed_precision.set_global_policy("float32")
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(policy)
