"""Chooses and starts the devices of a run, and reads their peak memory."""

import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from official.common import distribute_utils
from official.core import config_definitions
from official.modeling import performance

from official_revnet.errors import InputError
from official_revnet.hardware import gpus, precision
from official_revnet.reversible.compat import tf_internals

# XLA reports a full GPU as an unknown error, and a failed copy to it as an internal one.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|Dst tensor is not initialized|OOM when allocating")
_FIXES = {
    "tpu": "A TPU needs the package tensorflow-tpu in place of tensorflow, and --tpu=NAME, or "
    "--tpu=local on the TPU's own machine.",
    "multi_worker_mirrored": "Workers must connect before their process has run anything in "
    "TensorFlow, so train in a new one. Also check runtime.num_gpus and runtime.all_reduce_alg.",
}
_XLA_IN_ORDER = "--xla_cpu_enable_concurrency_optimized_scheduler=false"
_started: dict[str, tf.distribute.Strategy] = {}


def fill_in_defaults(runtime: config_definitions.RuntimeConfig) -> None:
    """Chooses `num_gpus` and `enable_xla` for this machine, where they are None."""
    visible = len(tf.config.get_visible_devices("GPU"))
    if runtime.num_gpus is None:
        limits = {"one_device": 1, "off": 1, "tpu": 0}
        runtime.num_gpus = min(visible, limits.get(runtime.distribution_strategy, visible))
    if runtime.enable_xla is None:
        runtime.enable_xla = _uses_xla_by_default(runtime)


def reset_device_defaults(runtime: config_definitions.RuntimeConfig) -> None:
    """Clears the device settings that were chosen automatically, so that this machine chooses."""
    # XLA cannot start with ring collectives, so a record of both was nobody's choice.
    if runtime.enable_xla == bool(runtime.num_gpus) or _uses_ring(runtime):
        runtime.enable_xla = None
    runtime.num_gpus = None


def would_use_xla(recorded: Mapping[str, Any]) -> bool:
    """Says whether a run with this recorded `runtime:` block would use XLA on this machine."""
    runtime = config_definitions.RuntimeConfig(recorded)
    reset_device_defaults(runtime)
    runtime.distribution_strategy = "one_device"
    fill_in_defaults(runtime)
    if runtime.enable_xla and not runtime.num_gpus:
        schedule_xla_for_memory()
    return runtime.enable_xla


def count(runtime: config_definitions.RuntimeConfig) -> int | None:
    """Returns how many devices share the batch, or None if only connecting to them would tell."""
    local = max(runtime.num_gpus, 1)
    if runtime.distribution_strategy == "tpu":
        return None
    if runtime.distribution_strategy != "multi_worker_mirrored":
        return local
    if not os.environ.get("TF_CONFIG"):
        return None
    cluster = _cluster()
    return local * sum(len(cluster.get(job, ())) for job in ("chief", "worker"))


def check_present(runtime: config_definitions.RuntimeConfig) -> None:
    if runtime.num_gpus > (visible := len(tf.config.get_visible_devices("GPU"))):
        raise InputError(
            f"runtime.num_gpus is {runtime.num_gpus}, but TensorFlow sees {visible}. Lower it, or "
            "leave it out to use every visible GPU. GPUs need this package's `gpu` extra."
        )


def set_precision(runtime: config_definitions.RuntimeConfig) -> None:
    if runtime.mixed_precision_dtype:
        performance.set_mixed_precision_policy(runtime.mixed_precision_dtype)


def schedule_xla_for_memory() -> None:
    """Makes XLA order a CPU program to save memory. It has no effect once XLA has compiled one.

    On a CPU, XLA drops the fences, and by default it then starts each op as early as it can.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _XLA_IN_ORDER.partition("=")[0] not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_XLA_IN_ORDER}".strip()


def create_strategy(runtime: config_definitions.RuntimeConfig) -> tf.distribute.Strategy:
    """Returns the strategy that `runtime` asks for. Runs in one process share theirs."""
    strategy = _start_strategy(runtime)
    gpus.check_usable()  # Workers must connect before any op runs.
    if np.ptp(from_all_workers(strategy, [precision.NAMES.index(precision.name_of(runtime))])):
        raise InputError(
            f"The workers differ in their precision: this one has {precision.name_of(runtime)}. "
            "Give all of them the same runtime.mixed_precision_dtype."
        )
    return strategy


def _start_strategy(runtime: config_definitions.RuntimeConfig) -> tf.distribute.Strategy:
    name = runtime.distribution_strategy
    if runtime.enable_xla and not runtime.num_gpus:
        schedule_xla_for_memory()
    if name == "multi_worker_mirrored":
        _cluster()
        if _uses_ring(runtime):
            _refuse_xla(runtime, "all_reduce_alg: ring", " Or, with GPUs, use nccl.")
        if not runtime.num_gpus and count(runtime) != 1:
            _refuse_xla(runtime, "several workers on CPUs")
    if name == "mirrored" and not runtime.num_gpus:  # Several only if virtual ones were set up.
        cpus = tf.config.list_logical_devices("CPU")
        if len(cpus) > 1:
            _refuse_xla(runtime, "several CPU replicas")
            return _shared(f"{len(cpus)} CPUs", lambda: tf.distribute.MirroredStrategy(cpus))
    if name == "mirrored" and runtime.num_gpus <= 1:
        name = "one_device"  # The same results and checkpoints, without a replica thread.
    start = functools.partial(
        distribute_utils.get_distribution_strategy,
        distribution_strategy=name,
        num_gpus=runtime.num_gpus,
        all_reduce_alg=runtime.all_reduce_alg,
        num_packs=runtime.num_packs,
        tpu_address=runtime.tpu,
    )
    settings = ", ".join(f"{key} {value}" for key, value in start.keywords.items() if value)
    try:
        return start() if name in ("one_device", "off") else _shared(settings, start)
    except InputError:
        raise
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        fix = _FIXES.get(name, "Check runtime.num_gpus and runtime.all_reduce_alg.")
        raise InputError(f"The {name} strategy cannot start: {error}\n{fix}") from error


def _shared(settings: str, start: Callable[[], tf.distribute.Strategy]) -> tf.distribute.Strategy:
    """Starts one strategy of several devices. The collective ops of two would get mixed up."""
    if settings not in _started:
        if _started:
            raise InputError(
                f"This process has already trained on several devices, with "
                f"{next(iter(_started))}, and TensorFlow cannot change to {settings}. Start a new "
                "process, or restart the notebook's kernel."
            )
        _started[settings] = start()
    return _started[settings]


def _uses_xla_by_default(runtime: config_definitions.RuntimeConfig) -> bool:
    """Says whether to compile. On a CPU, XLA is slower and needs more memory."""
    return bool(runtime.num_gpus) and not _uses_ring(runtime)


def _uses_ring(runtime: config_definitions.RuntimeConfig) -> bool:
    is_multi_worker = runtime.distribution_strategy == "multi_worker_mirrored"
    return is_multi_worker and runtime.all_reduce_alg == "ring"


def _refuse_xla(runtime: config_definitions.RuntimeConfig, cause: str, other_fix: str = "") -> None:
    if runtime.enable_xla:
        raise InputError(
            f"runtime.enable_xla is true, but XLA cannot exchange gradients with {cause}. Set it "
            f"to false.{other_fix}"
        )


def _cluster() -> dict[str, list[str]]:
    """Returns the addresses in `TF_CONFIG`, by job."""
    try:
        cluster = json.loads(os.environ["TF_CONFIG"])
        cluster["cluster"][cluster["task"]["type"]][int(cluster["task"]["index"])]
        return cluster["cluster"]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "multi_worker_mirrored needs TF_CONFIG to list the workers and say which this is, as "
            'in {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": '
            f"0}}}} ({error!r})."
        ) from error


def workers(strategy: tf.distribute.Strategy) -> int:
    """Returns the number of processes that run this program in step."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 1
    return strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)


def index_of_worker(strategy: tf.distribute.Strategy) -> int:
    """Returns this process's place among the `workers`."""
    numbers = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    own = strategy.experimental_local_results(numbers)
    return int(own[0]) // len(own)


def from_all_workers(strategy: tf.distribute.Strategy, values: Sequence[float]) -> np.ndarray:
    """Gathers a row of `values` from each worker's replicas. All must call it together."""
    if workers(strategy) == 1:
        return np.array([values], np.float64)
    row = tf.constant([[float(value) for value in values]], tf.float64)
    rows = strategy.experimental_distribute_values_from_function(lambda _: row)
    return strategy.gather(rows, axis=0).numpy()


def describe(runtime: config_definitions.RuntimeConfig, replicas: int = 1) -> str:
    if runtime.distribution_strategy == "tpu":
        return "a TPU"
    devices = {0: "the CPU", 1: "1 GPU"}.get(runtime.num_gpus, f"{runtime.num_gpus} GPUs")
    if replicas > max(runtime.num_gpus, 1):
        devices = f"{replicas} replicas"
    return f"{devices} with XLA" if runtime.enable_xla else devices


def compiles(runtime: config_definitions.RuntimeConfig) -> bool:
    """Says whether we ask for XLA. A TPU compiles whole steps by itself."""
    return runtime.enable_xla and runtime.distribution_strategy != "tpu"


def is_cpu(runtime: config_definitions.RuntimeConfig) -> bool:
    return not runtime.num_gpus and runtime.distribution_strategy != "tpu"


def free_gpu_bytes(runtime: config_definitions.RuntimeConfig) -> int:
    """Returns what TensorFlow found free on the fullest of the run's GPUs."""
    cards = [each for each in tf_internals.list_local_devices() if each.device_type == "GPU"]
    return min(each.memory_limit for each in cards[: runtime.num_gpus])


def is_out_of_memory(error: BaseException) -> bool:
    kinds = (tf.errors.ResourceExhaustedError, MemoryError)
    return isinstance(error, kinds) or bool(_OUT_OF_MEMORY.search(str(error)))


def reset_peak(runtime: config_definitions.RuntimeConfig) -> None:
    for name in _local_devices(runtime) if peak_bytes(runtime) else ():
        tf.config.experimental.reset_memory_stats(name)


def peak_bytes(runtime: config_definitions.RuntimeConfig) -> int:
    """Returns the most that tensors have taken on any one device, or 0 if that is not tracked.

    On a CPU it is tracked if `TF_CPU_ALLOCATOR_USE_BFC=true` was set before TensorFlow loaded.
    """
    if runtime.distribution_strategy == "tpu":
        return 0
    names = _local_devices(runtime)
    try:
        return max(tf.config.experimental.get_memory_info(name)["peak"] for name in names)
    except ValueError:
        return 0


def _local_devices(runtime: config_definitions.RuntimeConfig) -> list[str]:
    return [f"GPU:{index}" for index in range(runtime.num_gpus)] or ["CPU:0"]
