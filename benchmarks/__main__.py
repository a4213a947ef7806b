"""Runs suites of cases, each case in a process of its own. Keep the machine idle meanwhile."""

import argparse
import dataclasses
import json
import os
from concurrent import futures
from pathlib import Path
from typing import Any

from benchmarks import cases, compiling, report, turns


def main() -> None:
    options = _parse()
    turns.set_up(options.gpu)
    options.out.mkdir(parents=True, exist_ok=True)
    suites = cases.suites(options.gpu or options.export or options.compile)
    rows: list[dict[str, Any]] = []
    for name in options.suites or suites:
        results = _run(suites[name], options)
        rows += [{"suite": name, **dataclasses.asdict(c), **row} for c, row in results.items()]
        (options.out / "results.json").write_text(json.dumps(rows, indent=1) + "\n")
        print(f"\n## {name}\n\n{report.table(suites[name], results)}", flush=True)
        report.plot(name, suites[name], results, options.out)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = list(cases.suites(on_gpu=False))
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(names)} (default: all)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpu", action="store_true", help="bfloat16 and XLA at batch 128")
    where.add_argument("--export", action="store_true", help="write --gpu's XLA programs instead")
    where.add_argument("--compile", action="store_true", help="also compile those for an H100")
    parser.add_argument("--seconds", type=float, default=10, help="to time each case for")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"there is no suite {unknown.pop()}. Choose from: {', '.join(names)}")
    if options.compile:
        compiling.require_compiler()
    return options


def _run(suite: list[cases.Case], options: argparse.Namespace) -> report.Results:
    if options.export or options.compile:
        # Nothing is timed, so cases may run side by side.
        with futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as threads:
            programs = threads.map(lambda case: _export(case, options), suite)
            return dict(zip(suite, programs, strict=True))
    # A baseline takes turns with the cases after it. On a GPU they would not fit side by side.
    groups: list[list[cases.Case]] = []
    for case in suite:
        if options.gpu or case.method == suite[0].method:
            groups.append([])
        groups[-1].append(case)
    measured = (turns.measure(group, options.gpu, options.seconds) for group in groups)
    return {case: result for results in measured for case, result in results.items()}


def _export(case: cases.Case, options: argparse.Namespace) -> dict[str, Any]:
    if case.mode != "xla":
        return {"error": "not an XLA program"}
    if options.compile:
        return turns.compile_for_h100(case, options.out)
    return {"program": str(turns.export(case, options.out))}


if __name__ == "__main__":
    main()
