"""Prepares one case and runs its steps. A process holds one case, since allocators persist."""

import gzip
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import cases
from benchmarks.cases import MIB


class Subject:
    """Building it runs the first step, which traces and compiles."""

    def __init__(self, case: cases.Case, on_gpu: bool) -> None:
        self._case, self._scratch = case, tempfile.TemporaryDirectory()
        self._times: list[float] = []
        start = time.perf_counter()
        if case.method in cases.PYTORCH:
            from benchmarks import pytorch_rivals

            self._run, self._memory = pytorch_rivals.prepare(case, on_gpu)
        elif case.method == cases.LIGHTSTREAM:
            from benchmarks import lightstream_rival

            self._run, self._memory = lightstream_rival.prepare(case)
        else:
            self._run, self._memory = _prepare(case, on_gpu, Path(self._scratch.name))
        self._run()
        self._first_step = time.perf_counter() - start

    def step(self) -> float:
        start = time.perf_counter()
        self._run()
        self._times.append(time.perf_counter() - start)
        return self._times[-1]

    def result(self) -> dict[str, Any]:
        """Returns the figures. `peak_mib` is beyond `resident_mib`: weights, optimizer, batch."""
        with self._scratch:
            memory = self._memory()
        median = statistics.median(self._times)
        return {
            **memory,
            "first_step_s": self._first_step,
            "step_s": median,
            "images_per_s": self._case.batch / median,
            "every_step_s": self._times,
        }


def memory_of(case: cases.Case) -> dict[str, float]:
    """Returns the memory figures of the second step on the CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        run, memory = _prepare(case, False, Path(scratch))
        run()
        return memory()


def _prepare(
    case: cases.Case, on_gpu: bool, scratch: Path
) -> tuple[Callable[[], None], Callable[[], dict[str, float]]]:
    import tensorflow as tf

    from benchmarks import allocations, workloads

    device, allocator = "GPU:0" if on_gpu else "CPU:0", tf.config.experimental
    step, batches = workloads.build(case, scratch)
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


def export(case: cases.Case, folder: Path) -> dict[str, Any]:
    """Writes the step as StableHLO, with its weights as arguments, for any XLA client to run."""
    from benchmarks import workloads

    with tempfile.TemporaryDirectory() as scratch:
        step, batches = workloads.build(case, Path(scratch), only_traced=True)
        path = folder / f"{case.name}.mlir.gz"
        write_program(step, next(batches), path)
    return {"program": str(path)}


def write_program(function: Any, arguments: tuple, path: Path) -> None:
    text = function.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    path.write_bytes(gzip.compress(text.encode()))
