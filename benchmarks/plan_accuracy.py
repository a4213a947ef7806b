"""Compares `revnet plan`'s estimates with the measured peak of the same step on the CPU."""

import argparse
import json
import multiprocessing
import tempfile
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import compiling, programs
from benchmarks.cases import MIB
from official_revnet.cli import terminal

_GPU_BATCH_FACTOR = 8
# Experiment, batch, image size, and the `revnet:` block.
CONFIGURATIONS: list[tuple[str, int, int, dict[str, Any]]] = [
    ("revnet_imagenet", 12, 256, {"model_id": 104}),
    ("revnet_imagenet", 20, 128, {"backprop": "store", "layout": "paper"}),
    ("revnet_imagenet", 10, 288, {"backprop": "recompute"}),
    ("revnet_imagenet", 16, 192, {"backprop": ["recompute", "reverse", "store", "reverse"]}),
    ("revnet_imagenet", 14, 224, {"exact": True, "layout": "paper"}),
    ("revnet_cifar10", 200, 32, {"model_id": 110}),
    ("revnet_cifar10", 128, 32, {"backprop": "store"}),
    ("revnet_cifar100", 150, 32, {"backprop": "recompute", "layout": "garden"}),
    ("retinanet_revnetfpn_coco", 3, 384, {}),
    ("seg_revnet_pascal", 2, 384, {"backprop": "recompute"}),
]


class Sizes(NamedTuple):
    """In bytes. The first two include `resident`: the weights, optimizer state and batch."""

    estimate: float
    measured: float
    resident: float


def compare(
    experiment: str, batch: int, size: int, changes: dict[str, Any], for_gpu: bool
) -> Sizes:
    """Estimates and measures one step, in a process of its own, since allocators persist."""
    multiprocessing.set_forkserver_preload(["official_revnet.registry_imports"])
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_compare, experiment, batch, size, changes, for_gpu).result()


def _compare(
    experiment: str, batch: int, size: int, changes: dict[str, Any], for_gpu: bool
) -> Sizes:
    import tensorflow as tf

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import loading
    from official_revnet.planning import steps

    data: dict[str, Any] = {"global_batch_size": batch}
    runtime: dict[str, Any] = {}
    if for_gpu:
        data["dtype"] = "bfloat16"
        runtime = {"enable_xla": True, "mixed_precision_dtype": "bfloat16"}
    if experiment.startswith("seg"):
        data["output_size"] = [size, size]
    own = {"task": {"model": {"input_size": size}, "train_data": data}, "runtime": runtime}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(json.dumps(changes), file=file, flush=True)
        step = steps.Step(loading.load(experiment, [file.name], json.dumps(own)))
    step.prefetched = 0  # The step is measured on one fixed batch.
    estimate = step.peak(step.profile(step.backbone.configured_policies), batch)
    inputs = tf.nest.map_structure(
        lambda x: tf.ones([batch, *x.shape[1:]], x.dtype), step.input_spec
    )
    function = step.train_step.function()
    if for_gpu:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "step")
            programs.write_code(tf.function(function, jit_compile=True), (inputs,), program)
            sizes = compiling.for_h100(program)
        resident = sizes["resident_mib"] * MIB
        return Sizes(estimate, sizes["peak_mib"] * MIB + resident, resident)
    function(inputs)
    tf.config.experimental.reset_memory_stats("CPU:0")
    function(inputs)
    memory = tf.config.experimental.get_memory_info("CPU:0")
    return Sizes(estimate, memory["peak"], memory["current"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plan_accuracy", description=__doc__)
    parser.add_argument(
        "--compile",
        action="store_true",
        help=f"use an H100's program instead, in bfloat16 at {_GPU_BATCH_FACTOR} times the batch",
    )
    if for_gpu := parser.parse_args().compile:
        compiling.require_compiler()
    terminal.tune_tensorflow()
    print("| Experiment | Batch | Size | revnet | Estimate MiB | Measured MiB | Error |")
    print("|---|---|---|---|---|---|---|")
    for experiment, cpu_batch, size, revnet in CONFIGURATIONS:
        batch = cpu_batch * _GPU_BATCH_FACTOR if for_gpu else cpu_batch
        configuration = (experiment, batch, size, revnet)
        changes = {"task": {"model": {"backbone": {"revnet": revnet}}}}
        estimate, measured, _ = compare(experiment, batch, size, changes, for_gpu)
        sizes = (f"{each / MIB:,.0f}" for each in (estimate, measured))
        cells = [*map(str, configuration), *sizes, f"{estimate / measured - 1:+.0%}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
