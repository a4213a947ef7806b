"""Checks and measures this package on a GPU, and writes the tables into the manual.

It compares real train steps with the CPU's. Then it times RevNet-104's modes and their rivals, each
in turns with Model Garden's RevNet, and compares their memory with `revnet plan`'s estimate.

With TensorFlow on the card, it needs no flag. For a card that has only JAX:

  python -m benchmarks.gpu --export programs/        where TensorFlow is
  python -m benchmarks.gpu --programs programs/      on the card, with that folder

Results are noted in --out, so the same command goes on with a run that was stopped.
"""

import argparse
import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import agreement, cases, measuring, turns
from benchmarks.cases import Case
from benchmarks.page import figures, tables

_MANUAL = Path(__file__).parents[1] / "docs/benchmarks.md"
_PLACE = re.compile(r"(<!-- gpu results -->\n).*?(<!-- end of gpu results -->)", re.S)
_SETTINGS_FILE, _RESULTS_FILE = "settings.json", "results.json"
_TINY_BATCH, _TINY_SIDE, _TINY_ROUNDS = 2, 32, 2
# The first is the baseline. For PyTorch, the mode `xla` stands for `torch.compile`.
_CONTENDERS = {
    "Model Garden's RevNet-104": Case(cases.GARDEN, mode="xla"),
    "`backprop: reverse`": Case("reverse", mode="xla"),
    "The same with `exact: true`": Case("exact", mode="xla"),
    "`backprop: recompute`": Case("recompute", mode="xla"),
    "`backprop: store`": Case("store", mode="xla"),
    "Model Garden's ResNet-101": Case(cases.RESNET, mode="xla", resnet=101),
    "RevLib": Case("revlib", mode="eager"),
    "MemCNN": Case("memcnn", mode="eager"),
    "timm's ResNet-50, checkpointed and compiled": Case("timm", mode="xla", resnet=50),
    "timm's ResNet-101, checkpointed and compiled": Case("timm", mode="xla", resnet=101),
    "RevLib, compiled": Case("revlib", mode="xla"),
    "MemCNN, compiled": Case("memcnn", mode="xla"),
}


def main() -> None:
    options = _parse()
    if options.export:
        _export(options)
        return
    results = json.loads(options.results.read_text()) if options.results else _measure(options)
    text = describe(results)
    print(text)
    if page := options.page or (not results["settings"]["tiny"] and _MANUAL):
        page.write_text(_PLACE.sub(lambda place: place[1] + text + place[2], page.read_text()))
    if wrong := [each for each in results["steps"] if not each["agrees"]]:
        sys.exit("The step of {task} in {precision} differs from the CPU's.".format(**wrong[0]))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    route, add = parser.add_mutually_exclusive_group().add_argument, parser.add_argument
    route("--export", type=Path, metavar="FOLDER", help="write the programs, and run nothing")
    route("--programs", type=Path, metavar="FOLDER", help="run exported programs with JAX")
    route("--results", type=Path, metavar="FILE", help=f"write the tables of a {_RESULTS_FILE}")
    add("--batch", type=int, help="(default: 128)")
    parts = [*agreement.TASKS, *dict.fromkeys(case.method for case in _CONTENDERS.values())]
    add("--only", nargs="+", choices=parts, help="these steps and methods (default: all)")
    add("--rounds", type=int, default=10, help="turns of each case (default: 10)")
    add("--tiny", action="store_true", help="try the command with tiny networks, on any device")
    add("--out", type=Path, default=Path("runs/gpu"), help="(default: runs/gpu)")
    add("--page", type=Path, help="where to write the tables (default: the manual, unless --tiny)")
    options = parser.parse_args()
    if options.rounds < 2 or (options.batch is not None and options.batch < 1):
        parser.error("--rounds must be at least 2, and --batch at least 1.")
    if options.programs and (options.batch or options.tiny or options.only):
        parser.error(
            "The programs have their sizes. Give --batch, --tiny and --only with --export."
        )
    if options.programs and not (options.programs / _SETTINGS_FILE).is_file():
        parser.error(f"{options.programs} has no {_SETTINGS_FILE}. Let --export finish first.")
    if options.page and not (options.page.is_file() and _PLACE.search(options.page.read_text())):
        parser.error(f"{options.page} has no place for the tables, as {_MANUAL} has.")
    return options


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    if options.programs:
        return json.loads((options.programs / _SETTINGS_FILE).read_text())
    batch = options.batch or (_TINY_BATCH if options.tiny else 128)
    return {"tiny": options.tiny, "batch": batch, "only": options.only}


def _tasks(settings: dict[str, Any]) -> list[str]:
    return [task for task in agreement.TASKS if task in (settings["only"] or [task])]


def _contenders(settings: dict[str, Any]) -> dict[str, Case]:
    shared = {"workload": "trainer", "precision": "bfloat16", "batch": settings["batch"]}
    shared |= {"tiny": True, "size": _TINY_SIDE} if settings["tiny"] else {}
    return {
        name: dataclasses.replace(case, **shared)
        for name, case in _CONTENDERS.items()
        if case.method in (cases.GARDEN, *(settings["only"] or [case.method]))
    }


def _export(options: argparse.Namespace) -> None:
    turns.set_up()
    folder, settings = options.export, _settings(options)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _SETTINGS_FILE).unlink(missing_ok=True)
    for task in _tasks(settings):
        print(f"Exporting {task}", flush=True)
        turns.call(agreement.export, task, options.tiny, folder)
    settings["plans"] = {}
    for case in _contenders(settings).values():
        if case.method not in cases.PYTORCH:
            print(f"Exporting {case.name}", flush=True)
            turns.call(measuring.export_to_run, case, folder)
            settings["plans"][case.name] = turns.call(measuring.plan_for_a_gpu, case)
    (folder / _SETTINGS_FILE).write_text(json.dumps(settings, indent=1))


def _measure(options: argparse.Namespace) -> dict[str, Any]:
    turns.set_up(on_gpu=True, with_tensorflow=not options.programs)
    # Two cases share the card at a time, so neither may take all of its memory.
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    settings, folder = _settings(options), options.programs
    card, runner = turns.call(measuring.find_card, folder is not None)
    if not (card or settings["tiny"]):
        sys.exit(f"{runner} sees no GPU. See --help for a card with only JAX, or try --tiny.")
    settings |= {"card": card, "runner": runner}
    file, results = (
        options.out / _RESULTS_FILE,
        dict[str, Any](settings=settings, steps=[], cases={}),
    )
    if file.exists() and (results := json.loads(file.read_text()))["settings"] != settings:
        sys.exit(f"{file} is of another card or other settings. Give a new --out.")
    options.out.mkdir(parents=True, exist_ok=True)

    def note() -> None:
        file.with_suffix(".tmp").write_text(json.dumps(results, indent=1))
        file.with_suffix(".tmp").replace(file)

    for task in [x for x in _tasks(settings) if x not in {row["task"] for row in results["steps"]}]:
        print(f"Comparing {task} with the CPU", flush=True)
        if folder:
            results["steps"] += turns.call(agreement.with_jax, task, folder)
        else:
            device = "GPU:0" if card else "CPU:0"
            results["steps"] += turns.call(agreement.with_tensorflow, task, options.tiny, device)
        note()
    baseline, *others = _contenders(settings).values()
    left = [case for case in others if case.name not in results["cases"]]
    rounds = _TINY_ROUNDS if settings["tiny"] else options.rounds
    for case, result, of_baseline in turns.in_pairs(baseline, left, bool(card), folder, rounds):
        if "error" not in result:
            result["ratios"] = figures.time_ratios(result, of_baseline)
            results["cases"][baseline.name] = of_baseline
            if folder:
                result["plan_mib"] = settings["plans"].get(case.name)
            elif case.method not in cases.PYTORCH:
                result["plan_mib"] = turns.call(measuring.plan_for_a_gpu, case)
        results["cases"][case.name] = result
        note()
    return results


def describe(results: dict[str, Any]) -> str:
    """Returns the manual's text, with both tables."""
    settings = results["settings"]
    size = "Tiny networks" if settings["tiny"] else f"Batch {settings['batch']} at 224 px"
    opening = f"{size}, on {settings['card'] or 'a CPU'}, with {settings['runner']}.\n"
    rows = _rows_of_cases(results), _rows_of_steps(results["steps"])
    return "\n".join([opening, *map(tables.as_markdown, rows)])


def _rows_of_cases(results: dict[str, Any]) -> Iterator[list[str]]:
    yield ["", "Peak MiB", "Resident MiB", "`plan`'s error", "ms a step", "Time ratio (quartiles)"]
    for name, case in _contenders(results["settings"]).items():
        result = results["cases"].get(case.name, {"error": "no other case ran"})
        if "error" in result:
            yield [name, f"not measured: {result['error']}", "", "", "", ""]
            continue
        peak, resident, plan = result["peak_mib"], result["resident_mib"], result.get("plan_mib")
        error = f"{plan / (peak + resident) - 1:+.0%}" if plan else ""
        ratio = "{1:.2f} ({0:.2f} to {2:.2f})".format(*x) if (x := result.get("ratios")) else "1"
        yield [
            name,
            f"{peak:,.0f}",
            f"{resident:,.0f}",
            error,
            f"{result['step_s'] * 1e3:.1f}",
            ratio,
        ]


def _rows_of_steps(steps: list[dict[str, Any]]) -> Iterator[list[str]]:
    columns: dict[str, Callable[..., str]] = {
        "Step": "{task}, {precision}".format,
        "Loss on the CPU": "{cpu_loss:.5g}".format,
        "On the device": "{loss:.5g}".format,
        "Degrees between the updates": "{degrees:.2f}".format,
        "Ratio of their lengths": "{length:.3f}".format,
        "Degrees from the CPU's own to float32's": "{rounding_degrees:.2f}".format,
    }
    yield [*columns]
    yield from ([cell(**step) for cell in columns.values()] for step in steps)


if __name__ == "__main__":
    main()
