"""Measures what `trainer.recompute_backbone` saves on the CPU, and how well `plan` foresees it."""

import argparse
from typing import Any

from benchmarks import plan_accuracy
from benchmarks.cases import MIB
from official_revnet.cli import terminal

_SIZE = 224
BACKBONES: dict[str, dict[str, Any]] = {
    "resnet-50": {"type": "resnet", "resnet": {"model_id": 50}},
    "mobilenet-v2": {"type": "mobilenet", "mobilenet": {"model_id": "MobileNetV2"}},
    "efficientnet-b0": {"type": "efficientnet", "efficientnet": {"se_ratio": 0.25}},
    "vit-s16": {"type": "vit", "vit": {"model_name": "vit-s16"}},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stock_backbones", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BACKBONES, default=BACKBONES)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
    terminal.tune_tensorflow()
    titles = "Backbone | Plain MiB | Recomputed MiB | Ratio | Resident MiB"
    print(f"| {titles} | Plan's error, plain | Recomputed |\n{'|---' * 7}|")
    for name in options.only:
        plain, lean = (_measure(name, options.batch, recompute) for recompute in (False, True))
        peaks = [each.measured - each.resident for each in (plain, lean)]
        cells = [name, *(f"{peak / MIB:,.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"]
        cells.append(f"{plain.resident / MIB:,.0f}")
        cells += [f"{each.estimate / each.measured - 1:+.0%}" for each in (plain, lean)]
        print(f"| {' | '.join(cells)} |", flush=True)


def _measure(name: str, batch: int, recompute: bool) -> plan_accuracy.Sizes:
    changes = {
        "task": {"model": {"backbone": BACKBONES[name]}},
        "trainer": {"recompute_backbone": recompute},
    }
    return plan_accuracy.compare("resnet_imagenet", batch, _SIZE, changes, for_gpu=False)


if __name__ == "__main__":
    main()
