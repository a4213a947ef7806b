"""Checks `revnet train --memory` on ten configurations, on the CPU.

Each one trains and evaluates under an allocator that is capped at its budget. Then settings are
tried as a person would try them, by running them, and the fastest that fits is timed in turns with
the one that was chosen.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import MIB
from official_revnet.cli import memory_limit, terminal

_STEPS, _TURNS = 3, 5
_SMALL = {"model_id": 38, "filters": [32, 64, 128, 256], "block_repeats": [2] * 4}
_RESNET_18 = {"filters": [64, 128, 256, 512], "block_repeats": [2] * 4}
_PYRAMID = {"num_classes": 4, "max_level": 5, "decoder": {"fpn": {"num_filters": 64}}}
_HEADS: dict[str, dict[str, Any]] = {
    "trainer": {},
    "retinanet": {**_PYRAMID, "head": {"num_filters": 64, "num_convs": 2}},
    "maskrcnn": {
        **_PYRAMID,
        "rpn_head": {"num_filters": 64},
        "roi_generator": {"num_proposals": 128, "test_num_proposals": 128},
        "roi_sampler": {"num_sampled_rois": 64},
        "detection_head": {"num_convs": 0, "num_fcs": 2, "fc_dims": 256},
        "mask_sampler": {"num_sampled_masks": 16},
        "mask_head": {"num_filters": 64, "num_convs": 2},
    },
    "deeplab": {"decoder": {"aspp": {"num_filters": 64, "dilation_rates": [2, 4, 8]}}},
}
Mix = tuple[str, ...]


class Configuration(NamedTuple):
    workload: str
    batch: int
    size: int
    revnet: dict[str, Any]
    mib: int


CONFIGURATIONS = [
    Configuration("trainer", 8, 160, {"model_id": 56}, 512),
    Configuration("trainer", 16, 128, {"model_id": 56, "layout": "paper"}, 512),
    Configuration("trainer", 8, 160, {"layout": "rewired"}, 512),
    Configuration("trainer", 16, 160, {**_RESNET_18, "layout": "resnet"}, 320),
    Configuration("trainer", 4, 512, {**_SMALL, "layout": "paper"}, 224),
    Configuration("trainer", 64, 128, {**_SMALL, "layout": "paper", "exact": True}, 256),
    Configuration("retinanet", 8, 224, _SMALL, 192),
    Configuration("retinanet", 2, 512, _SMALL, 256),
    Configuration("maskrcnn", 4, 256, _SMALL, 320),
    Configuration("deeplab", 8, 256, _SMALL, 320),
]


class Run(NamedTuple):
    """`first_step_s` counts from the choice: building, checking the data, tracing and one step."""

    backprop: Mix
    slices: int
    peak_mib: float
    choosing_s: float
    first_step_s: float


def _load(chosen: Configuration, photos: Path) -> tuple[str, Any]:
    from benchmarks import whole_steps
    from official_revnet.garden.config import loading

    task = whole_steps.task_block(chosen.workload, chosen.batch, chosen.size, photos)
    task["model"] |= {**_HEADS[chosen.workload], "backbone": {"revnet": chosen.revnet}}
    task["validation_data"] = dict(task["train_data"])
    if chosen.workload in ("retinanet", "maskrcnn"):
        task["annotation_file"] = None
    if chosen.workload == "maskrcnn":
        task["validation_data"]["num_examples"] = chosen.batch
    loop = dict.fromkeys(["steps_per_loop", "summary_interval", "validation_steps"], 1)
    changes = {"task": task, "trainer": {"train_steps": _STEPS, **loop}}
    experiment = whole_steps.EXPERIMENTS[chosen.workload][0]
    return experiment, loading.load(experiment, [], json.dumps(changes))


def _train_under_a_cap(chosen: Configuration, folder: Path) -> Run:
    os.environ[memory_limit.ALLOCATOR_LIMIT] = str(chosen.mib)
    from official_revnet.garden import devices
    from official_revnet.garden.storage import model_dirs
    from official_revnet.training import progress, runs

    times: dict[str, float] = {}

    class Stopwatch(progress.Progress):
        def say(self, line: str) -> None:
            times.setdefault(line.split()[0], time.perf_counter())

    experiment, config = _load(chosen, folder)
    model_dir, start = tempfile.mkdtemp(dir=folder), time.perf_counter()
    request = runs.Request(experiment, config, "train_and_eval", model_dir, False, chosen.mib * MIB)
    with contextlib.redirect_stdout(io.StringIO()) as unread:
        runs.run(request, Stopwatch(unread), lambda: None)
    params = model_dirs.stored_params(model_dir)
    assert params
    return Run(
        tuple(params["task"]["model"]["backbone"]["revnet"]["backprop"]),
        params["trainer"].get("accumulation_steps", 1),
        devices.peak_bytes(config.runtime) / MIB,
        times["For"] - start,
        times["step"] - times["For"],
    )


def _best_by_hand(chosen: Configuration, folder: Path, run: Run) -> tuple[Mix, float]:
    """The fastest mix whose measured peak fits, and the run's time as a multiple of its."""
    import tensorflow as tf

    from official_revnet.garden.step import TrainStep
    from official_revnet.garden.tasks import inputs
    from official_revnet.planning import plans

    config = _load(chosen, folder)[1].replace(
        trainer={"accumulation_steps": run.slices}, task={"train_data": {"prefetch_buffer_size": 1}}
    )
    step, functions = TrainStep.of(config), {}
    batches = iter(inputs.Pipeline(step.task, "train_data").build())

    def fits(mix: Mix) -> bool:
        step.model.backbone.set_backprop(mix)
        functions[mix] = step.function()
        tf.config.experimental.reset_memory_stats("CPU:0")
        functions[mix](next(batches))
        return tf.config.experimental.get_memory_info("CPU:0")["peak"] <= chosen.mib * MIB

    fits(best := run.backprop)
    leanest, stages = plans.backprop_modes(config)[0], len(best)
    # Storing the last stages costs the least memory. Recomputing is a little faster than reversing.
    for replayed in reversed(range(stages - best.count("store"))):
        if not fits(mix := (leanest,) * replayed + ("store",) * (stages - replayed)):
            break
        best = mix
    recomputed = tuple("recompute" if mode == "reverse" else mode for mode in best)
    best = recomputed if recomputed != best and fits(recomputed) else best
    if best == run.backprop:
        return best, 1.0
    return best, _time_ratio(functions[run.backprop], functions[best], next(batches))


def _time_ratio(first: Callable[[Any], Any], second: Callable[[Any], Any], batch: Any) -> float:
    def seconds(function: Callable[[Any], Any]) -> float:
        start = time.perf_counter()
        float(function(batch))
        return time.perf_counter() - start

    return statistics.median(seconds(first) / seconds(second) for _ in range(_TURNS))


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(function, *arguments).result()


def _row(chosen: Configuration, folder: Path) -> list[str]:
    cells = [f"{chosen.workload}, {chosen.batch} x {chosen.size} px", f"{chosen.mib}"]
    try:
        run = _in_new_process(_train_under_a_cap, chosen, folder)
    except Exception as error:
        return [*cells, f"FAILED: {error}"]
    best, ratio = _in_new_process(_best_by_hand, chosen, folder, run)
    settings = [" ".join(run.backprop), f"{run.slices}", " ".join(best), f"{ratio:.2f}"]
    seconds = [f"{run.choosing_s:.0f}", f"{run.first_step_s:.0f}"]
    return [*cells, f"{run.peak_mib:.0f}", *settings, *seconds]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.budgets", description=__doc__)
    numbers = range(len(CONFIGURATIONS))
    parser.add_argument("--only", type=int, nargs="+", choices=numbers, default=numbers)
    options = parser.parse_args()
    terminal.tune_tensorflow()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    multiprocessing.set_forkserver_preload(["benchmarks.whole_steps"])
    titles = "Step | Budget MiB | Peak MiB | Chosen | Slices | Best by hand | Time ratio"
    print(f"| {titles} | Choosing s | First step s |\n{'|---' * 9}|")
    with tempfile.TemporaryDirectory() as folder:
        _in_new_process(_write_photos, Path(folder))
        for number in options.only:
            print(f"| {' | '.join(_row(CONFIGURATIONS[number], Path(folder)))} |", flush=True)


def _write_photos(folder: Path) -> None:
    from benchmarks import whole_steps

    whole_steps.write_photos(folder)


if __name__ == "__main__":
    main()
