"""Prepares one case and runs its steps. A process holds one case, since allocators persist."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import cases, programs
from benchmarks.cases import MIB


class Subject:
    """Building it runs the first step, which traces and compiles.

    With `exported`, JAX runs the program from that folder in TensorFlow's place.
    """

    def __init__(self, case: cases.Case, on_gpu: bool, exported: Path | None = None) -> None:
        self._times: list[float] = []
        self._run: Callable[[], object]
        if case.method in cases.PYTORCH:
            from benchmarks import pytorch_rivals

            self._run, self._memory = pytorch_rivals.prepare(case, on_gpu)
        elif case.method == cases.LIGHTSTREAM:
            from benchmarks import lightstream_rival

            self._run, self._memory = lightstream_rival.prepare(case)
        elif exported:
            program = programs.Program(exported / case.name)
            self._run, self._memory = program.step, lambda: programs.sizes_of(program.compiled)
        else:
            self._run, self._memory = _prepare(case, on_gpu)
        self._run()

    def take_turn(self, steps: int) -> None:
        """Runs steps, and notes the median of their seconds."""
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            self._run()
            seconds.append(time.perf_counter() - start)
        self._times.append(statistics.median(seconds))

    def result(self) -> dict[str, Any]:
        """Returns the figures of the turns since the last call.

        `peak_mib` is beyond `resident_mib`: the weights, the optimizer's state and the batch.
        """
        times, self._times = self._times, []
        if not times:
            return {"error": "took no turn"}
        return {**self._memory(), "step_s": statistics.median(times), "every_step_s": times}


def memory_of(case: cases.Case) -> dict[str, float]:
    """Returns the memory figures of the second step on the CPU."""
    run, memory = _prepare(case, on_gpu=False)
    run()
    return memory()


def _prepare(
    case: cases.Case, on_gpu: bool
) -> tuple[Callable[[], None], Callable[[], dict[str, float]]]:
    import tensorflow as tf

    from benchmarks import allocations, workloads

    device, allocator = "GPU:0" if on_gpu else "CPU:0", tf.config.experimental
    step, batches = workloads.build(case)
    peaks = []

    def run() -> None:
        allocator.reset_memory_stats(device)
        try:
            float(step(*next(batches)))
        except tf.errors.ResourceExhaustedError:
            raise MemoryError from None
        peaks.append(allocator.get_memory_info(device)["peak"] / MIB)

    def memory() -> dict[str, float]:
        asked = {} if on_gpu else {"asked_mib": allocations.peak(run) / MIB}
        resident = allocator.get_memory_info(device)["current"] / MIB
        peak = statistics.median(peaks[1:]) - resident
        return {"peak_mib": peak, "resident_mib": resident, **asked}

    return run, memory


def export(case: cases.Case, folder: Path) -> Path:
    """Writes the step's code, which is enough to compile it. Returns the program's name."""
    from benchmarks import workloads

    step, batches = workloads.build(case, only_traced=True)
    programs.write_code(step, next(batches), folder / case.name)
    return folder / case.name


def export_to_run(case: cases.Case, folder: Path) -> None:
    from benchmarks import workloads

    step, batches = workloads.build(case)
    programs.write(step, next(batches), folder / case.name)


def plan_for_a_gpu(case: cases.Case) -> float | None:
    """Returns `revnet plan`'s MiB for a classifier's step on one fixed batch, if it has one."""
    from benchmarks import networks
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import loading
    from official_revnet.planning import steps

    if case.method == cases.GARDEN:  # The plugin replaces that backbone.
        return None
    backbone: dict[str, Any] = {"type": "revnet", "revnet": networks.revnet_block(case)}
    if case.method == cases.RESNET:
        resnet = networks.TINY_RESNET if case.tiny else {"model_id": case.resnet}
        backbone = {"type": "resnet", "resnet": resnet}
    changes = {
        "runtime": {"num_gpus": 1, "mixed_precision_dtype": case.precision},
        "task": {
            "model": {"input_size": case.size, "backbone": backbone},
            "train_data": {"dtype": case.precision},
        },
    }
    config = loading.load("revnet_imagenet", [], json.dumps(changes), on_this_machine=False)
    step = steps.Step(config)
    step.prefetched = 0
    return step.peak(step.profile(step.backbone.configured_policies), case.batch) / MIB


def find_card(with_jax: bool) -> tuple[str | None, str]:
    """Returns the name of the first GPU, if there is one, and what is going to run on it."""
    if with_jax:
        import jax

        first = jax.devices()[0]
        return first.device_kind if first.platform == "gpu" else None, f"JAX {jax.__version__}"
    import tensorflow as tf

    cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    name = next((each.get("device_name", "a GPU") for each in cards), None)
    return name, f"TensorFlow {tf.__version__}"
