"""Tells how precisely the devices really multiply, which a float32 config does not say.

GPUs from Ampere on round the operands of float32 convolutions and matrix products to TF32, which
has float16's ten bits, unless that is turned off. TPUs round them to bfloat16.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
from official.core.config_definitions import RuntimeConfig

_FIRST_CAPABILITY_WITH_TF32 = (8, 0)


def operand_type(runtime: RuntimeConfig) -> str:
    """Returns the type of products' operands: `float32`, `tf32`, `float16` or `bfloat16`."""
    if runtime.mixed_precision_dtype in ("float16", "bfloat16"):
        return runtime.mixed_precision_dtype
    if runtime.distribution_strategy == "tpu":
        return "bfloat16"
    gpus = tf.config.get_visible_devices("GPU")[: runtime.num_gpus]
    details = map(tf.config.experimental.get_device_details, gpus)
    capabilities = (each.get("compute_capability", (0, 0)) for each in details)
    has_tf32 = any(each >= _FIRST_CAPABILITY_WITH_TF32 for each in capabilities)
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
