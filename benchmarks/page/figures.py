"""Measures cases when a table first asks for them, and notes each result in a folder."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import cases, measuring, turns

Result = dict[str, Any]


class Figures:
    """The results in `folder`. Those that it lacks are measured, a timed one for `rounds` steps."""

    def __init__(self, folder: Path, rounds: int) -> None:
        self._folder, self._rounds = folder, rounds

    def asked(self, case: cases.Case) -> float:
        """Returns the most MiB that the step asks of the CPU's allocator at once."""
        return self._noted(case.name, lambda: turns.call(measuring.memory_of, case))["asked_mib"]

    def on_h100(self, case: cases.Case, batch: int = 128) -> Result:
        """Compiles the case in bfloat16, at `batch`."""
        case = replace(case, mode="xla", precision="bfloat16", batch=batch)
        return self._noted(case.name, lambda: turns.compile_for_h100(case, self._folder))

    def timed(self, group: Sequence[cases.Case]) -> list[Result]:
        """Measures the cases in turns. The first is the baseline, and names the group.

        `asked` then gives these cases' figures too, so that no case has two.
        """

        def measure() -> Result:
            results = turns.measure(group, rounds=self._rounds)
            if failed := [case.name for case in group if "error" in results[case]]:
                raise SystemExit(f"{failed[0]} ran out of memory, or crashed.")
            return {case.name: results[case] for case in group}

        noted = self._noted(f"timed-{group[0].name}", measure)
        for name, result in noted.items():
            (self._folder / f"{name}.json").write_text(json.dumps(result, indent=1))
        return [noted[case.name] for case in group]

    def _noted(self, name: str, measure: Callable[[], Result]) -> Result:
        if not (note := self._folder / f"{name}.json").exists():
            print(f"Measuring {name}", flush=True)
            note.write_text(json.dumps(measure(), indent=1))
        return json.loads(note.read_text())


def time_ratios(result: Result, baseline: Result) -> list[float]:
    """Returns the quartiles of a case's time over the baseline's in the same round."""
    pairs = zip(result["every_step_s"], baseline["every_step_s"], strict=True)
    return statistics.quantiles([own / other for own, other in pairs], method="inclusive")
