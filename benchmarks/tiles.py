"""Measures a ResNet-18 classifier in tiles on the CPU, or compiles a ResNet-50 for an H100.

time         the time for each pixel, against plain backpropagation without tiles
lightstream  memory, time and gradient error beside that library's
h100         the whole step at 16,384 px and batch 2, in bfloat16
"""

import argparse
import dataclasses
import tempfile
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


def _time(options: argparse.Namespace) -> None:
    tiled = [_case(method, options.size or 4096, 2048) for method in ("store", "recompute")]
    suite = [_case("store", 2048, None), *tiled]
    results = turns.measure(suite)
    per_pixel = [results[case]["step_s"] / case.size**2 for case in suite]
    rows = [
        [case.name, f"{results[case]['asked_mib']:,.0f}", f"{time * 1e6:.2f}", f"{ratio:.2f}"]
        for case, time in zip(suite, per_pixel, strict=True)
        for ratio in [time / per_pixel[0]]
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


_PARTS = {"time": _time, "lightstream": _lightstream, "h100": _h100}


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
