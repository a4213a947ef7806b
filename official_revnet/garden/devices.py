"""Chooses the devices of a run, and reads their peak memory."""

import tensorflow as tf
from official.common import distribute_utils
from official.core import config_definitions

from official_revnet.errors import InputError


def fill_in_defaults(runtime: config_definitions.RuntimeConfig) -> None:
    """Settles `num_gpus` and `enable_xla` where they are None."""
    visible = len(tf.config.get_visible_devices("GPU"))
    if runtime.num_gpus is None:
        limits = {"one_device": 1, "off": 1, "tpu": 0}
        runtime.num_gpus = min(visible, limits.get(runtime.distribution_strategy, visible))
    if runtime.num_gpus > visible:
        raise InputError(
            f"runtime.num_gpus is {runtime.num_gpus}, but TensorFlow sees {visible}. Lower it, or "
            "leave it out to use every visible GPU. GPUs need this package's `gpu` extra."
        )
    if runtime.enable_xla is None:
        # On a CPU, XLA is slower than the plain graph and keeps most activations.
        runtime.enable_xla = runtime.num_gpus > 0


def create_strategy(runtime: config_definitions.RuntimeConfig) -> tf.distribute.Strategy:
    name = runtime.distribution_strategy
    if name == "mirrored" and runtime.num_gpus <= 1:
        name = "one_device"  # The same results and checkpoints, without a replica thread.
    return distribute_utils.get_distribution_strategy(
        distribution_strategy=name,
        num_gpus=runtime.num_gpus,
        all_reduce_alg=runtime.all_reduce_alg,
        num_packs=runtime.num_packs,
        tpu_address=runtime.tpu,
    )


def describe(runtime: config_definitions.RuntimeConfig) -> str:
    if runtime.distribution_strategy == "tpu":
        return "a TPU"
    devices = {0: "the CPU", 1: "1 GPU"}.get(runtime.num_gpus, f"{runtime.num_gpus} GPUs")
    return f"{devices} with XLA" if runtime.enable_xla else devices


def reset_peak(runtime: config_definitions.RuntimeConfig) -> None:
    for name in _local_devices(runtime):
        tf.config.experimental.reset_memory_stats(name)


def peak_bytes(runtime: config_definitions.RuntimeConfig) -> int:
    """The most that tensors have taken on any one device, or 0 if that is not tracked.

    On a CPU it is tracked if `TF_CPU_ALLOCATOR_USE_BFC=true` was set before TensorFlow loaded.
    """
    names = _local_devices(runtime)
    try:
        return max(tf.config.experimental.get_memory_info(name)["peak"] for name in names)
    except ValueError:
        return 0


def _local_devices(runtime: config_definitions.RuntimeConfig) -> list[str]:
    return [f"GPU:{index}" for index in range(runtime.num_gpus)] or ["CPU:0"]
