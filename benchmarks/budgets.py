"""Checks `revnet train --memory` on ten configurations, on the CPU.

Each one trains and evaluates under an allocator that is capped at its budget: with the flag, and
then without it on the settings that it chose. Faster settings are tried as a person would try them,
by running them. The fastest that gets through the same run is timed in turns with the chosen one.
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

from benchmarks.cases import MIB
from official_revnet.cli import terminal
from official_revnet.jobs import memory_limit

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
    Configuration("maskrcnn", 4, 256, _SMALL, 512),
    Configuration("deeplab", 8, 256, _SMALL, 320),
]


class Settings(NamedTuple):
    policies: Mix
    slices: int
    evaluation_parts: int


class Run(NamedTuple):
    """`first_step_s` is for any choosing, building, checking the data, tracing and one step."""

    settings: Settings
    peak_mib: float
    first_step_s: float


def _load(chosen: Configuration, photos: Path, settings: Settings | None) -> tuple[str, Any]:
    from benchmarks import whole_steps
    from official_revnet.config import loading
    from official_revnet.planning import budgets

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
    config = loading.load(experiment, [], json.dumps(changes))
    if settings:
        config = budgets.Choice(**settings._asdict(), batch=0, peak=0).applied_to(config)
    return experiment, config


def _train_under_a_cap(chosen: Configuration, folder: Path, settings: Settings | None) -> Run:
    """Trains with the allocator capped. Without `settings`, `--memory` chooses them."""
    os.environ[memory_limit.ALLOCATOR_LIMIT] = str(chosen.mib)
    from official_revnet.hardware import devices
    from official_revnet.runs import model_dirs
    from official_revnet.training import progress, running

    times: dict[str, float] = {}

    class Stopwatch(progress.Progress):
        def say(self, line: str) -> None:
            times.setdefault(line.split()[0], time.perf_counter())

    experiment, config = _load(chosen, folder, settings)
    memory = None if settings else chosen.mib * MIB
    model_dir, start = tempfile.mkdtemp(dir=folder), time.perf_counter()
    request = running.Request(experiment, config, "train_and_eval", model_dir, False, memory)
    with contextlib.redirect_stdout(io.StringIO()) as unread:
        running.run(request, Stopwatch(unread), lambda: None)
    params = model_dirs.stored_params(model_dir)
    assert params
    used = Settings(
        tuple(params["task"]["model"]["backbone"]["revnet"]["backprop"]),
        params["trainer"].get("accumulation_steps", 1),
        chosen.batch // params["task"]["validation_data"]["global_batch_size"],
    )
    return Run(used, devices.peak_bytes(config.runtime) / MIB, times["step"] - start)


def _faster_by_hand(chosen: Configuration, folder: Path, used: Settings) -> dict[Mix, float]:
    """Mixes whose step alone fits, fastest first, and how many times as long `used` takes."""
    import tensorflow as tf

    from official_revnet.garden import backbones
    from official_revnet.garden.step import TrainStep
    from official_revnet.garden.tasks import inputs

    config = _load(chosen, folder, used)[1]
    step, functions = TrainStep.build(config), {}
    batches = iter(inputs.Pipeline(step.task, "train_data").build())

    def fits(mix: Mix) -> bool:
        step.model.backbone.set_backprop(mix)
        functions[mix] = step.function()
        tf.config.experimental.reset_memory_stats("CPU:0")
        functions[mix](next(batches))
        return tf.config.experimental.get_memory_info("CPU:0")["peak"] <= chosen.mib * MIB

    fits(used.policies)
    leanest, stages = backbones.find(config).policies[0], len(used.policies)
    found = [used.policies]
    # Storing the last stages costs the least memory. Recomputing is a little faster than reversing.
    for replayed in reversed(range(stages - used.policies.count("store"))):
        if not fits(mix := (leanest,) * replayed + ("store",) * (stages - replayed)):
            break
        found.append(mix)
    recomputed = tuple("recompute" if mode == "reverse" else mode for mode in found[-1])
    if recomputed != found[-1] and fits(recomputed):
        found.append(recomputed)
    batch, own = next(batches), functions[used.policies]
    return {mix: _time_ratio(own, functions[mix], batch) for mix in reversed(found[1:])}


def _time_ratio(first: Callable[[Any], Any], second: Callable[[Any], Any], batch: Any) -> float:
    def seconds(function: Callable[[Any], Any]) -> float:
        start = time.perf_counter()
        float(function(batch))
        return time.perf_counter() - start

    return statistics.median(seconds(first) / seconds(second) for _ in range(_TURNS))


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(function, *arguments).result()


def _trains(chosen: Configuration, folder: Path, settings: Settings) -> bool:
    from tensorflow import errors

    from official_revnet.errors import InputError

    try:
        _in_new_process(_train_under_a_cap, chosen, folder, settings)
    except (futures.BrokenExecutor, errors.OpError, InputError):
        return False
    return True


def _row(chosen: Configuration, folder: Path) -> list[str]:
    cells = [f"{chosen.workload}, {chosen.batch} x {chosen.size} px", f"{chosen.mib}"]
    try:
        run = _in_new_process(_train_under_a_cap, chosen, folder, None)
        plain = _in_new_process(_train_under_a_cap, chosen, folder, used := run.settings)
    except Exception as error:
        return [*cells, f"FAILED: {error}"]
    ratios = _in_new_process(_faster_by_hand, chosen, folder, used)
    training = (mix for mix in ratios if _trains(chosen, folder, used._replace(policies=mix)))
    best = next(training, used.policies)
    settings = [" ".join(used.policies), f"{used.slices}", " ".join(best)]
    seconds = [f"{run.first_step_s:.0f}", f"{plain.first_step_s:.0f}"]
    return [*cells, f"{run.peak_mib:.0f}", *settings, f"{ratios.get(best, 1):.2f}", *seconds]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.budgets", description=__doc__)
    numbers = range(len(CONFIGURATIONS))
    parser.add_argument("--only", type=int, nargs="+", choices=numbers, default=numbers)
    options = parser.parse_args()
    terminal.tune_tensorflow()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    multiprocessing.set_forkserver_preload(["benchmarks.whole_steps"])
    titles = "Step | Budget MiB | Peak MiB | Chosen | Slices | Best by hand | Time ratio"
    print(f"| {titles} | First step s | Without the flag |\n{'|---' * 9}|")
    with tempfile.TemporaryDirectory() as folder:
        _in_new_process(_write_photos, Path(folder))
        for number in options.only:
            print(f"| {' | '.join(_row(CONFIGURATIONS[number], Path(folder)))} |", flush=True)


def _write_photos(folder: Path) -> None:
    from benchmarks import whole_steps

    whole_steps.write_photos(folder)


if __name__ == "__main__":
    main()
