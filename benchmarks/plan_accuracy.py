"""Compares `revnet plan`'s estimates with the measured peak of the same step on the CPU."""

import argparse
import json
import multiprocessing
import tempfile
from concurrent import futures
from pathlib import Path
from typing import Any

from benchmarks import compiling, measuring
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


def compare(
    experiment: str, batch: int, size: int, revnet: dict[str, Any], for_gpu: bool
) -> tuple[float, float]:
    """Returns the estimate and the measurement, in bytes, weights and optimizer state included."""
    import tensorflow as tf

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.config import loading
    from official_revnet.modeling import options
    from official_revnet.planning import steps

    data: dict[str, Any] = {"global_batch_size": batch}
    runtime: dict[str, Any] = {}
    if for_gpu:
        data["dtype"] = "bfloat16"
        runtime = {"enable_xla": True, "mixed_precision_dtype": "bfloat16"}
    if experiment.startswith("seg"):
        data["output_size"] = [size, size]
    task = {"model": {"input_size": size, "backbone": {"revnet": revnet}}, "train_data": data}
    config = loading.load(experiment, [], json.dumps({"task": task, "runtime": runtime}))
    step = steps.Step(config)
    modes = [stage.backprop for stage in options.stages(config.task.model.backbone.revnet)]
    estimate = step.peak(step.profile(modes), batch)
    inputs = tf.nest.map_structure(
        lambda x: tf.ones([batch, *x.shape[1:]], x.dtype), step.input_spec
    )
    function = step.train_step.function()
    if for_gpu:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "step.mlir.gz")
            measuring.write_program(tf.function(function, jit_compile=True), (inputs,), program)
            sizes = compiling.for_h100(program)
        return estimate, (sizes["peak_mib"] + sizes["resident_mib"]) * measuring.MIB
    function(inputs)
    tf.config.experimental.reset_memory_stats("CPU:0")
    function(inputs)
    return estimate, tf.config.experimental.get_memory_info("CPU:0")["peak"]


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
    multiprocessing.set_forkserver_preload(["official_revnet.registry_imports"])
    print("| Experiment | Batch | Size | revnet | Estimate MiB | Measured MiB | Error |")
    print("|---|---|---|---|---|---|---|")
    for experiment, cpu_batch, size, revnet in CONFIGURATIONS:
        batch = cpu_batch * _GPU_BATCH_FACTOR if for_gpu else cpu_batch
        configuration = (experiment, batch, size, revnet)
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            estimate, measured = pool.submit(compare, *configuration, for_gpu).result()
        sizes = (f"{each / measuring.MIB:,.0f}" for each in (estimate, measured))
        cells = [*map(str, configuration), *sizes, f"{estimate / measured - 1:+.0%}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
