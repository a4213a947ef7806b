"""Measures a ResNet-18 classifier in tiles on the CPU, or compiles a ResNet-50 for an H100.

scan         the recipe's step at each level, beside plain backpropagation and lightstream
time         the time for each pixel, against plain backpropagation without tiles
lightstream  memory, time and gradient error beside that library's
h100         the whole step at 16,384 px and batch 2, in bfloat16
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks import cases, compiling, turns

_BASE = cases.Case("recompute", cases.TILED, batch=1, resnet=18)


def _case(method: str, size: int, tile: int | None) -> cases.Case:
    return dataclasses.replace(_BASE, method=method, size=size, tile=tile)


def _print(rows: Sequence[Sequence[Any]], *titles: str) -> None:
    print(tabulate(rows, titles, "github", disable_numparse=True), flush=True)


def _scan(options: argparse.Namespace) -> None:
    """A step takes minutes, so each is timed once, and the short baseline between all others."""
    size, plain = options.size or 8192, _case("store", 2048, None)
    rivals: dict[str, tuple[cases.Case, int | None]]
    rivals = {f"level {level}": (_case("recompute", size, 2048), level) for level in (3, 4, 5)}
    rivals[cases.LIGHTSTREAM] = _case(cases.LIGHTSTREAM, size, 2048), None
    baselines, seconds = [], {}
    for name, (case, level) in rivals.items():
        baselines.append(turns.measure([plain], rounds=1)[plain]["step_s"] / plain.size**2)
        with turns.new_process(case) as process:
            seconds[name] = process.submit(_time_one_step, case, level).result() / size**2
        print(f"{name}: {seconds[name] * size**2:.0f} s", flush=True)
    seconds = {"store, without tiles": statistics.median(baselines), **seconds}
    first, *_, last = seconds.values()
    rows = [
        [name, *(f"{own / x:.2f}" for x in (1e-6, first, last))] for name, own in seconds.items()
    ]
    _print(rows, "Step", "Seconds a megapixel", "Against store", "Against lightstream")


def _time_one_step(case: cases.Case, level: int | None) -> float:
    if level is None:
        from benchmarks import lightstream_rival

        step = lightstream_rival.prepare(case)[0]  # Building it runs a tile both ways.
    else:
        from benchmarks import tiled_steps

        step = tiled_steps.build_scan(case, level)
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _time(options: argparse.Namespace) -> None:
    tiled = [_case(method, options.size or 4096, 2048) for method in ("store", "recompute")]
    suite = [_case("store", 2048, None), *tiled]
    results = turns.measure(suite)
    per_pixel = [results[case]["step_s"] / case.size**2 for case in suite]
    rows = [
        [case.name, f"{results[case]['asked_mib']:,.0f}", f"{own * 1e6:.2f}", f"{ratio:.2f}"]
        for case, own in zip(suite, per_pixel, strict=True)
        for ratio in [own / per_pixel[0]]
    ]
    _print(rows, "Case", "Asked MiB", "Seconds a megapixel", "Ratio")


def _lightstream(options: argparse.Namespace) -> None:
    methods = (cases.LIGHTSTREAM, "store", "recompute")
    suite = [_case(method, options.size or 3072, 2048) for method in methods]
    results, rows = turns.measure(suite), []
    for case in suite:
        if "error" in (result := results[case]):
            rows.append([case.method, result["error"]])
            continue
        with turns.new_process(case) as process:
            error = process.submit(_gradient_error, case).result()
        figures = f"{result['asked_mib']:,.0f}", f"{result['step_s']:.1f}", f"{error:.1e}"
        rows.append([case.method, *figures])
    _print(rows, "Method", "Asked MiB", "Step s", "Gradient error")


def _gradient_error(case: cases.Case) -> float:
    if case.method == cases.LIGHTSTREAM:
        from benchmarks import lightstream_rival

        return lightstream_rival.gradient_error(case)
    from benchmarks import tiled_steps

    return tiled_steps.gradient_error(case)


def _h100(options: argparse.Namespace) -> None:
    compiling.require_compiler()
    size = options.size or 16_384
    case = cases.Case("recompute", cases.TILED, "xla", "bfloat16", 2, size, resnet=50, tile=2560)
    with tempfile.TemporaryDirectory() as folder:
        sizes = turns.compile_for_h100(case, Path(folder))
    peak, resident = sizes["peak_mib"], sizes["resident_mib"]
    figures = (f"{each:,.0f}" for each in (peak, resident, peak + resident))
    _print([[case.name, *figures]], "Case", "Peak MiB", "Images, weights and Adam", "Together")


_PARTS = {"scan": _scan, "time": _time, "lightstream": _lightstream, "h100": _h100}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.tiles",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("--size", type=int, help="the image's side")
    options = parser.parse_args()
    turns.set_up()
    _PARTS[options.part](options)


if __name__ == "__main__":
    main()
