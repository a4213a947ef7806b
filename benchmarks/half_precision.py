"""Compares the final accuracy of `store`, `reverse` and `exact` in bfloat16 on Fashion-MNIST.

The network is a narrow RevNet-110, with nine units in each stage. Its stem strides, as a CPU is
slow in bfloat16. Runs with one seed start from the same weights and see the same batches. A run
that was stopped goes on where it was.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks import accuracy

_METHODS: dict[str, dict[str, Any]] = {
    "store": {"backprop": "store"},
    "reverse": {"backprop": "reverse"},
    "exact": {"backprop": "reverse", "exact": True},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.half_precision", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--steps", type=int, default=950, help="of 64 images each")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/half_precision"))
    options = parser.parse_args()

    def trial(method: str, seed: int) -> accuracy.Trial:
        changes = json.dumps(_changes(method, seed, options))
        return accuracy.Trial("revnet_fashion_mnist", [], changes)

    accuracy.compare(list(_METHODS), options.seeds, trial, options.out)


def _changes(method: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    revnet = {"model_id": 110, "stem": "imagenet", "filters": [32, 32, 64], **_METHODS[method]}
    data = {"input_path": str(options.data)}
    return {
        "runtime": {"mixed_precision_dtype": "bfloat16"},
        "task": {
            "model": {"backbone": {"revnet": revnet}},
            "train_data": {**data, "global_batch_size": 64, "seed": seed},
            "validation_data": {**data, "global_batch_size": 200},
        },
        "trainer": accuracy.schedule(options.steps, 0.05),
    }


if __name__ == "__main__":
    main()
