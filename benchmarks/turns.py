"""Times cases in turns, so that a machine whose speed wanders slows all of them alike."""

import contextlib
import importlib.util
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, Self

from benchmarks import cases, compiling, measuring
from official_revnet.jobs import process_state

_ON_PYTORCH = (*cases.PYTORCH, cases.LIGHTSTREAM)
# A GPU's step is short, and its first after another process has had the card is slow.
_STEPS_IN_A_GPUS_TURN = 5
_subject: measuring.Subject


def set_up(on_gpu: bool = False, with_tensorflow: bool = True) -> None:
    """Sets what the cases' processes inherit."""
    process_state.tune_tensorflow()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The server imports TensorFlow once and starts nothing, so each fork begins afresh.
    multiprocessing.set_forkserver_preload(["benchmarks.workloads"] if with_tensorflow else [])


def new_process(case: cases.Case | None = None) -> futures.Executor:
    method = "spawn" if case and case.method in _ON_PYTORCH else "forkserver"
    return futures.ProcessPoolExecutor(1, multiprocessing.get_context(method))


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a process of its own, since allocators and compilers persist."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


def compile_for_h100(case: cases.Case, folder: Path) -> dict[str, float]:
    return compiling.for_h100(call(measuring.export, case, folder))


def measure(group: Sequence[cases.Case], rounds: int = 3) -> dict[Any, Any]:
    """Measures on the CPU for `rounds`, in each of which every case takes one step."""
    with contextlib.ExitStack() as stack:
        contenders = [stack.enter_context(_Contender(case, False, None)) for case in group]
        for _ in range(rounds):
            for each in contenders:
                each.ask(_take_turn, 1)
        return {case: each.result() for case, each in zip(group, contenders, strict=True)}


def in_pairs(
    baseline: cases.Case,
    others: Sequence[cases.Case],
    on_gpu: bool,
    programs: Path | None,
    rounds: int,
) -> Iterator[tuple[cases.Case, dict[str, Any], dict[str, Any]]]:
    """Yields each case with its result, and the baseline's from the same rounds.

    Only two share the device at a time. With `programs`, JAX runs the TensorFlow cases from there.
    """
    if not others:
        return
    steps = _STEPS_IN_A_GPUS_TURN if on_gpu else 1
    with _Contender(baseline, on_gpu, programs) as first:
        for case in others:
            if first.error:
                raise SystemExit(f"{baseline.name} failed: {first.error}. Try a smaller batch.")
            print(f"Timing {case.name}", flush=True)
            with _Contender(case, on_gpu, programs) as second:
                for _ in range(0 if second.error else rounds):
                    first.ask(_take_turn, steps)
                    second.ask(_take_turn, steps)
                results = second.result(), first.result()
            if not first.error:
                yield case, *results


class _Contender:
    """A case in its own process, which has taken its first step.

    Attributes:
      error: Why it cannot be measured, if so.
    """

    def __init__(self, case: cases.Case, on_gpu: bool, programs: Path | None) -> None:
        self._process, self._is_rival = new_process(case), case.method in _ON_PYTORCH
        is_missing = self._is_rival and not importlib.util.find_spec(case.method)
        self.error = "needs the pytorch-rivals extra" if is_missing else ""
        self.ask(_start, case, on_gpu, programs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns what the function gives in that process, or None once the case has failed."""
        try:
            if not self.error:
                return self._process.submit(function, *arguments).result()
        except (MemoryError, futures.BrokenExecutor):
            self.error = "out of memory, or crashed"
        except Exception as error:
            if not self._is_rival:  # A rival's fault must not cost the rest of a run.
                raise
            self.error = repr(error).replace("|", "/")[:100]
        return None

    def result(self) -> dict[str, Any]:
        return self.ask(_result) or {"error": self.error}


def _start(case: cases.Case, on_gpu: bool, programs: Path | None) -> None:
    global _subject
    _subject = measuring.Subject(case, on_gpu, programs)


def _take_turn(steps: int) -> None:
    _subject.take_turn(steps)


def _result() -> dict[str, Any]:
    return _subject.result()
