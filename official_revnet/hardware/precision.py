"""Chooses a run's precision, and tells how precisely the devices then really multiply.

A float32 config does not say that. GPUs from Ampere on round the operands of float32 convolutions
and matrix products to TF32, which has float16's ten bits, unless that is turned off. TPUs round
them to bfloat16.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
from official.core.config_definitions import RuntimeConfig

from official_revnet.hardware import gpus

NAMES = ("float32", "float16", "bfloat16")


def choose(runtime: RuntimeConfig) -> str:
    """Returns the leanest precision that the oldest of the run's GPUs is fast in.

    A plan may be made for GPUs that this machine lacks. Those are taken to be recent.
    """
    if not runtime.num_gpus:
        return "float32"
    oldest = min(gpus.capabilities(runtime.num_gpus), default=gpus.AMPERE)
    if oldest >= gpus.AMPERE:
        return "bfloat16"
    return "float16" if oldest >= gpus.VOLTA else "float32"


def name_of(runtime: RuntimeConfig) -> str:
    """Returns the config's precision. Model Garden writes float32 as None too."""
    return runtime.mixed_precision_dtype or "float32"


def describe(runtime: RuntimeConfig) -> str:
    name = name_of(runtime)
    return f"{name} with loss scaling" if name == "float16" else name


def operand_type(runtime: RuntimeConfig) -> str:
    """Returns the type of products' operands: `float32`, `tf32`, `float16` or `bfloat16`."""
    if runtime.mixed_precision_dtype in ("float16", "bfloat16"):
        return runtime.mixed_precision_dtype
    if runtime.distribution_strategy == "tpu":
        return "bfloat16"
    has_tf32 = any(each >= gpus.AMPERE for each in gpus.capabilities(runtime.num_gpus))
    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    return "tf32" if has_tf32 and is_enabled else "float32"


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Makes the float32 steps that are compiled and run inside use every bit."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
