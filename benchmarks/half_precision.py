"""Compares the final accuracy of `store`, `reverse` and `exact` in bfloat16 on Fashion-MNIST.

The network is a narrow RevNet-110, with nine units in each stage. Its stem strides, as a CPU is
slow in bfloat16. Runs with one seed start from the same weights and see the same batches. A run
that was stopped goes on where it was.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
from concurrent import futures
from pathlib import Path
from typing import Any

from official_revnet.cli import terminal

_METHODS: dict[str, dict[str, Any]] = {
    "store": {"backprop": "store"},
    "reverse": {"backprop": "reverse"},
    "exact": {"backprop": "reverse", "exact": True},
}
_EXPERIMENT = "revnet_fashion_mnist"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.half_precision", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--steps", type=int, default=950, help="of 64 images each")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/half_precision"))
    options = parser.parse_args()
    terminal.tune_tensorflow()
    accuracies: dict[str, list[float]] = {method: [] for method in _METHODS}
    for seed in range(options.seeds):
        for method, results in accuracies.items():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(_accuracy, method, seed, options).result())
    print("\n| Method | Test accuracy by seed, % | Mean |\n|---|---|---|")
    for method, results in accuracies.items():
        by_seed = ", ".join(f"{each:.1f}" for each in results)
        print(f"| {method} | {by_seed} | {statistics.mean(results):.1f} |")


def _accuracy(method: str, seed: int, options: argparse.Namespace) -> float:
    import tf_keras

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.config import loading
    from official_revnet.training import progress, runs

    tf_keras.utils.set_random_seed(seed)
    config = loading.load(_EXPERIMENT, [], json.dumps(_changes(method, seed, options)))
    model_dir = options.out / f"{method}-{seed}"
    request = runs.Request(_EXPERIMENT, config, "train_and_eval", str(model_dir))
    runs.run(request, progress.Progress(sys.stdout), lambda: None)
    return 100 * json.loads((model_dir / "metrics.json").read_text())["accuracy"]


def _changes(method: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    revnet = {"model_id": 110, "stem": "imagenet", "filters": [32, 32, 64], **_METHODS[method]}
    data, steps = {"input_path": str(options.data)}, options.steps
    schedule = {"initial_learning_rate": 0.05, "decay_steps": steps}
    return {
        "runtime": {"mixed_precision_dtype": "bfloat16"},
        "task": {
            "model": {"backbone": {"revnet": revnet}},
            "train_data": {**data, "global_batch_size": 64, "seed": seed},
            "validation_data": {**data, "global_batch_size": 200},
        },
        "trainer": {
            "train_steps": steps,
            "validation_interval": steps,
            "checkpoint_interval": steps,
            "steps_per_loop": 50,
            "optimizer_config": {
                "learning_rate": {"cosine": schedule},
                "warmup": {"linear": {"warmup_steps": steps // 10}},
            },
        },
    }


if __name__ == "__main__":
    main()
