"""Runs suites of cases, each case in a process of its own. Keep the machine idle meanwhile."""

import argparse
import dataclasses
import importlib.util
import json
import multiprocessing
import os
from concurrent import futures
from pathlib import Path
from typing import Any

from benchmarks import cases, measuring, report
from official_revnet.cli import terminal


def main() -> None:
    options = _parse()
    terminal.tune_tensorflow()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not options.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    options.out.mkdir(parents=True, exist_ok=True)
    suites, results = cases.suites(options.gpu or options.export), report.Results()
    for name in options.suites or suites:
        for case in suites[name]:
            if case not in results:
                results[case] = _run(case, options)
                rows = [{**dataclasses.asdict(each), **row} for each, row in results.items()]
                (options.out / "results.json").write_text(json.dumps(rows, indent=1) + "\n")
        print(f"\n## {name}\n\n{report.table(suites[name], results)}", flush=True)
        report.plot(name, suites[name], results, options.out)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = list(cases.suites(on_gpu=False))
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--gpu", action="store_true", help="bfloat16 and XLA at batch 128")
    parser.add_argument("--export", action="store_true", help="write --gpu's XLA programs instead")
    parser.add_argument("--seconds", type=float, default=10, help="to time each case for")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"there is no suite {unknown.pop()}. Choose from: {', '.join(names)}")
    return options


def _run(case: cases.Case, options: argparse.Namespace) -> dict[str, Any]:
    if options.export and case.mode != "xla":
        return {"error": "not an XLA program"}
    if case.method in cases.PYTORCH and not importlib.util.find_spec(case.method):
        return {"error": "needs the pytorch-rivals extra"}
    # The server imports TensorFlow once and starts nothing, so each fork begins afresh.
    context = multiprocessing.get_context("spawn" if case.method in cases.PYTORCH else "forkserver")
    multiprocessing.set_forkserver_preload(["benchmarks.workloads"])
    with futures.ProcessPoolExecutor(1, context) as pool:
        if options.export:
            return pool.submit(measuring.export, case, options.out).result()
        try:
            return pool.submit(measuring.measure, case, options.gpu, options.seconds).result()
        except futures.BrokenExecutor:
            return {"error": "its process was killed, most likely for lack of memory"}


if __name__ == "__main__":
    main()
