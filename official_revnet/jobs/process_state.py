"""Lets jobs share a process with one another, and with the user's own code."""

import contextlib
import logging
import os
import platform
import random
import sys
from collections.abc import Iterator

from official_revnet.jobs import memory_limit


def tune_tensorflow() -> None:
    """Sets what TensorFlow reads from the environment as it loads. The user's own values win."""
    # This allocator reports its peak. Its limit makes running out an error, not a kill.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault(memory_limit.ALLOCATOR_LIMIT, str(memory_limit.in_bytes() // 2**20))
    if platform.machine() == "x86_64":
        # TensorFlow turns oneDNN on only for recent CPUs, but it is faster on older ones too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Loads TensorFlow and the plugin, and gives a job the global settings of a new process.

    Afterwards the settings are as they were found.
    """
    if "tensorflow" not in sys.modules:
        tune_tensorflow()
    with _logging_restored(), _randomness_restored(), _framework_settings_restored():
        yield


@contextlib.contextmanager
def _logging_restored() -> Iterator[None]:
    """Puts back the root logger, which Abseil gives a handler once Model Garden logs anything."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    logging.getLogger("tensorflow").addFilter(_is_not_about_retracing)
    try:
        yield
    finally:
        logging.getLogger("tensorflow").removeFilter(_is_not_about_retracing)
        root.handlers[:] = handlers
        root.setLevel(level)


def _is_not_about_retracing(record: logging.LogRecord) -> bool:
    """Drops a false alarm: TensorFlow counts each new job's first trace as a repeated one."""
    return "triggered tf.function retracing" not in record.getMessage()


@contextlib.contextmanager
def _randomness_restored() -> Iterator[None]:
    import numpy as np

    python_state, numpy_state = random.getstate(), np.random.get_state()
    from official_revnet.jobs import process_internals

    # Each job leaves the generators as it found them, so each would draw the same numbers.
    if not process_internals.has_global_seed():
        random.seed()
        np.random.seed()
    try:
        with process_internals.seeds_and_determinism_restored():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def _framework_settings_restored() -> Iterator[None]:
    import gin
    import tensorflow as tf
    import tf_keras

    from official_revnet import registry_imports  # noqa: F401

    policy, summary_step = (
        tf_keras.mixed_precision.global_policy(),
        tf.summary.experimental.get_step(),
    )
    data_format, bindings = tf_keras.backend.image_data_format(), gin.config_str()
    tf_keras.mixed_precision.set_global_policy("float32")
    tf_keras.backend.set_image_data_format("channels_last")
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(policy)
        tf_keras.backend.set_image_data_format(data_format)
        tf.summary.experimental.set_step(summary_step)
        if gin.config_str() != bindings:
            gin.clear_config()
            gin.parse_config(bindings)
