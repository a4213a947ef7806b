"""Times cases in turns, so that a machine whose speed wanders slows all of them alike."""

import contextlib
import importlib.util
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from benchmarks import cases, measuring

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 50
_ON_PYTORCH = (*cases.PYTORCH, cases.LIGHTSTREAM)
_subject: measuring.Subject


def new_process(case: cases.Case) -> futures.Executor:
    method = "spawn" if case.method in _ON_PYTORCH else "forkserver"
    return futures.ProcessPoolExecutor(1, multiprocessing.get_context(method))


def measure(group: Sequence[cases.Case], on_gpu: bool, seconds: float) -> dict[cases.Case, Any]:
    """Goes on until the cases have had `seconds` each, on average."""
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
        for count in range(1, _MOST_ROUNDS + 1):
            spent += sum(ask(case, _step) for case in group)
            if count >= _FEWEST_ROUNDS and spent >= seconds * len(group):
                break
        return {case: ask(case, _result) or results[case] for case in group}


def _start(case: cases.Case, on_gpu: bool) -> None:
    global _subject
    _subject = measuring.Subject(case, on_gpu)


def _step() -> float:
    return _subject.step()


def _result() -> dict[str, Any]:
    return _subject.result()
