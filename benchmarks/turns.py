"""Times cases in turns, so that a machine whose speed wanders slows all of them alike."""

import contextlib
import importlib.util
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from benchmarks import cases, compiling, measuring
from official_revnet.cli import terminal

_MOST_ROUNDS = 50
_ON_PYTORCH = (*cases.PYTORCH, cases.LIGHTSTREAM)
_subject: measuring.Subject


def set_up(on_gpu: bool = False) -> None:
    """Sets what the cases' processes inherit."""
    terminal.tune_tensorflow()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The server imports TensorFlow once and starts nothing, so each fork begins afresh.
    multiprocessing.set_forkserver_preload(["benchmarks.workloads"])


def new_process(case: cases.Case) -> futures.Executor:
    method = "spawn" if case.method in _ON_PYTORCH else "forkserver"
    return futures.ProcessPoolExecutor(1, multiprocessing.get_context(method))


def memory_of(case: cases.Case) -> dict[str, float]:
    """Measures the CPU's memory alone. That needs no idle machine, and only two steps."""
    with new_process(case) as process:
        return process.submit(measuring.memory_of, case).result()


def export(case: cases.Case, folder: Path) -> Path:
    """Writes the case's XLA program into `folder`."""
    with new_process(case) as process:
        return Path(process.submit(measuring.export, case, folder).result()["program"])


def compile_for_h100(case: cases.Case, folder: Path) -> dict[str, float]:
    return compiling.for_h100(export(case, folder))


def measure(
    group: Sequence[cases.Case], on_gpu: bool, seconds: float, rounds: int = 3
) -> dict[cases.Case, Any]:
    """Goes on for `rounds`, and then until the cases have had `seconds` each, on average."""
    results: dict[cases.Case, Any] = {
        case: {"error": "needs the pytorch-rivals extra"}
        for case in group
        if case.method in _ON_PYTORCH and not importlib.util.find_spec(case.method)
    }
    with contextlib.ExitStack() as stack:
        processes = {case: stack.enter_context(new_process(case)) for case in group}

        def ask(case: cases.Case, function: Callable[..., Any], *arguments: Any) -> Any:
            try:
                if case not in results:
                    return processes[case].submit(function, *arguments).result()
            except (MemoryError, futures.BrokenExecutor):
                results[case] = {"error": "out of memory, or crashed"}
            return 0

        for case in group:
            ask(case, _start, case, on_gpu)
        spent = 0.0
        for count in range(1, max(rounds, _MOST_ROUNDS) + 1):
            spent += sum(ask(case, _step) for case in group)
            if count >= rounds and spent >= seconds * len(group):
                break
        return {case: ask(case, _result) or results[case] for case in group}


def _start(case: cases.Case, on_gpu: bool) -> None:
    global _subject
    _subject = measuring.Subject(case, on_gpu)


def _step() -> float:
    return _subject.step()


def _result() -> dict[str, Any]:
    return _subject.result()
