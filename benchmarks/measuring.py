"""Measures one case. Each call is meant for a new process, since allocators and caches persist."""

import gzip
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import cases

MIB = 2**20
_FEWEST_STEPS, _MOST_STEPS = 3, 50


def measure(case: cases.Case, on_gpu: bool, seconds: float) -> dict[str, Any]:
    """`peak_mib` is what a step needs beyond `resident_mib`: weights, optimizer state and batch."""
    if case.method in cases.PYTORCH:
        from benchmarks import pytorch_rivals

        return pytorch_rivals.measure(case, on_gpu, seconds)
    import tensorflow as tf

    from benchmarks import workloads

    device = "GPU:0" if on_gpu else "CPU:0"
    memory = tf.config.experimental
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        step, batches = workloads.build(case, Path(scratch))
        peaks = []

        def run() -> None:
            memory.reset_memory_stats(device)
            float(step(*next(batches)))
            peaks.append(memory.get_memory_info(device)["peak"])

        try:
            run()
            first_step = time.perf_counter() - start
            timing = time_steps(run, case, seconds)
        except tf.errors.ResourceExhaustedError:
            return {"error": "out of memory"}
        resident = memory.get_memory_info(device)["current"]
    return {
        "peak_mib": (statistics.median(peaks[1:]) - resident) / MIB,
        "resident_mib": resident / MIB,
        "first_step_s": first_step,
        **timing,
    }


def time_steps(run: Callable[[], None], case: cases.Case, seconds: float) -> dict[str, float]:
    times: list[float] = []
    while len(times) < _FEWEST_STEPS or (sum(times) < seconds and len(times) < _MOST_STEPS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    median = statistics.median(times)
    return {"step_s": median, "images_per_s": case.batch / median, "steps": len(times)}


def export(case: cases.Case, folder: Path) -> dict[str, Any]:
    """Writes the step as StableHLO, with its weights as arguments, for any XLA client to run."""
    from benchmarks import workloads

    with tempfile.TemporaryDirectory() as scratch:
        step: Any
        step, batches = workloads.build(case, Path(scratch))
        text = step.experimental_get_compiler_ir(*next(batches))(stage="stablehlo")
    path = folder / f"{case.name}.mlir.gz"
    path.write_bytes(gzip.compress(text.encode()))
    return {"program": str(path)}
