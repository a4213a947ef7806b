"""Finds the largest square image that each network trains on at batch 2, compiled for an H100.

Memory grows with the pixels, so each compilation predicts the next size to try. A size is reported
once it has been compiled and fits, and the prediction from it is no larger. A size at which a
tensor reaches 2^31 elements does not fit, since many kernels then fail. Compilations are noted in
the output folder, so a run that was stopped goes on where it was.

With --cap, each network really trains as a classifier of 2048 px images instead, on the CPU.
"""

import argparse
import dataclasses
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import cases, compiling, turns
from official_revnet.jobs import memory_limit

NETWORKS = {
    "Ours: RevNet-56, `layout: paper`": cases.Case(cases.PAPER, revnet=56),
    "Model Garden's RevNet-56": cases.Case(cases.GARDEN, revnet=56),
    "ResNet-50": cases.Case(cases.RESNET, resnet=50),
    "ResNet-50, recomputed": cases.Case(cases.RECOMPUTED_RESNET, resnet=50),
}
_TASKS = {"trainer": "Classifier", "deeplab": "DeepLab"}
_CARDS_GIB = (8, 24)
# The rest is for the driver and for cuDNN's scratch space, as in `revnet plan`.
_USABLE = 0.9
_FIRST_SIDE, _SIDE_STEP = 2048, 128
_MOST_ELEMENTS = 2**31 - 1
Sizes = dict[str, float]


def largest_side(sizes_at: Callable[[int], Sizes], mib: float) -> int:
    """Finds the largest multiple of `_SIDE_STEP` for which the whole step needs at most `mib`."""
    side, fitting, too_large = _FIRST_SIDE, 0, math.inf
    while fitting < side < too_large:
        sizes = sizes_at(side)
        room = mib - sizes["resident_mib"]
        growth = min(max(room, 0) / sizes["peak_mib"], _MOST_ELEMENTS / sizes["largest_tensor"])
        fitting, too_large = (side, too_large) if growth >= 1 else (fitting, side)
        predicted = side * math.sqrt(growth)
        side = int(min(predicted, too_large - 1)) // _SIDE_STEP * _SIDE_STEP
    return fitting


def _compiled(case: cases.Case, out: Path) -> Sizes:
    if not (note := out / f"{case.name}.json").exists():
        note.write_text(json.dumps(turns.compile_for_h100(case, out)))
    return json.loads(note.read_text())


def _row(network: cases.Case, out: Path) -> list[int]:
    base = dataclasses.replace(network, mode="xla", precision="bfloat16", batch=2)

    def sizes_in(workload: str) -> Callable[[int], Sizes]:
        return lambda side: _compiled(dataclasses.replace(base, workload=workload, size=side), out)

    return [
        largest_side(sizes_in(workload), _USABLE * 1024 * gib)
        for workload in _TASKS
        for gib in _CARDS_GIB
    ]


def _print_largest_sides(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    titles = [f"{task}, {gib} GiB" for task in _TASKS.values() for gib in _CARDS_GIB]
    print(f"| Pixels a side | {' | '.join(titles)} |\n{'|---' * (len(titles) + 1)}|")
    for name, network in NETWORKS.items():
        print(f"| {name} | {' | '.join(f'{side:,}' for side in _row(network, out))} |", flush=True)


def _train_under_a_cap(mib: int) -> None:
    os.environ[memory_limit.ALLOCATOR_LIMIT] = str(mib)
    shared: dict[str, Any] = {"workload": "trainer", "batch": 2, "size": _FIRST_SIDE}
    for name, network in NETWORKS.items():
        (result,) = turns.measure([dataclasses.replace(network, **shared)]).values()
        print(f"{name}: {result.get('error') or '{peak_mib:,.0f} MiB'.format(**result)}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.large_images", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/large_images"))
    parser.add_argument("--cap", type=int, metavar="MIB", help="the CPU allocator's limit")
    options = parser.parse_args()
    turns.set_up()
    if options.cap:
        _train_under_a_cap(options.cap)
    else:
        compiling.require_compiler()
        _print_largest_sides(options.out)


if __name__ == "__main__":
    main()
