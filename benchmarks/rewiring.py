"""Fine-tunes ResNet-50 as published and rewired, in the same way, and compares their accuracy.

The recipe is the one that `revnet prepare --pretrained` writes, made smaller and shorter for a CPU.
Both layouts store their activations, which is fastest and gives the same gradients. A run that was
stopped goes on where it was.
"""

import argparse
import json
from pathlib import Path

import yaml

from benchmarks import accuracy
from official_revnet.data import preparation

_WEIGHTS = "timm/resnet50.a1_in1k"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rewiring", description=__doc__)
    parser.add_argument("source", type=Path, help="class folders")
    parser.add_argument("--size", type=int, default=96, help="in pixels")
    parser.add_argument("--steps", type=int, default=300, help="of 32 images each")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/rewiring"))
    options = parser.parse_args()
    out = options.out / options.source.resolve().name
    if not (data := out / "data").exists():
        preparation.prepare(options.source, data, preparation.Request(pretrained=_WEIGHTS))

    written = yaml.safe_load((data / "experiment.yaml").read_text())["trainer"]["optimizer_config"]
    rate = written["learning_rate"]["cosine"]["initial_learning_rate"]

    def trial(layout: str, seed: int) -> accuracy.Trial:
        backbone = {"revnet": {"layout": layout, "backprop": "store"}}
        task = {
            "model": {"input_size": options.size, "backbone": backbone},
            "train_data": {"global_batch_size": 32, "seed": seed},
        }
        changes = json.dumps({"task": task, "trainer": accuracy.schedule(options.steps, rate)})
        return accuracy.Trial("revnet_imagenet", [str(data / "experiment.yaml")], changes)

    accuracy.compare(["resnet", "rewired"], options.seeds, trial, out)


if __name__ == "__main__":
    main()
