"""Trains a detector or a segmenter on large images for equal times: on crops, and shrunken.

Both runs are what `revnet prepare` writes, with the fastest `backprop`. A short trial of each tells
how many steps fit in the time.
"""

import argparse
import contextlib
import io
import re
import time
from pathlib import Path

import yaml

import official_revnet
from official_revnet.cli import terminal
from official_revnet.jobs import consoles

_FASTEST = {"task.model.backbone.revnet.backprop": "store", "task.recompute_heads": False}
_TRIAL_STEPS = 5


def _train(data: Path, run: Path, steps: int) -> float:
    """Trains with the whole schedule fitted to `steps`, and returns the images a second."""
    schedule = "trainer.optimizer_config"
    changes = {
        "trainer.train_steps": steps,
        f"{schedule}.learning_rate.cosine.decay_steps": steps,
        f"{schedule}.warmup.linear.warmup_steps": steps // 20,
    }
    console = consoles.Console()
    console.out = log = io.StringIO()
    with consoles.using(console):
        official_revnet.train(
            data, model_dir=run, mode="train", seed=0, params_override=_FASTEST | changes
        )
    return float(re.findall(r"([\d.]+) images/s", log.getvalue())[-1])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.small_objects", description=__doc__)
    parser.add_argument("source", type=Path, help="large images, with boxes or masks")
    parser.add_argument("out", type=Path, help="a new folder for the data and the runs")
    parser.add_argument("--tile_size", type=int, default=384)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--only_crops", action="store_true")
    parser.add_argument(
        "--also", type=Path, help="other labelled images, to score the crops' run on"
    )
    options = parser.parse_args()
    terminal.tune_tensorflow()
    tile_sizes = {"crops": options.tile_size} | ({} if options.only_crops else {"shrunken": None})
    for name, tile_size in tile_sizes.items():
        folder = options.out / name
        with contextlib.redirect_stdout(io.StringIO()):
            data = official_revnet.prepare(options.source, folder / "data", tile_size=tile_size)
        task = yaml.safe_load((data / "experiment.yaml").read_text())["task"]
        batch = task["train_data"]["global_batch_size"]
        steps = round(60 * options.minutes * _train(data, folder / "trial", _TRIAL_STEPS) / batch)
        start = time.monotonic()
        _train(data, folder / "run", steps)
        print(f"{name}: {steps} steps in {(time.monotonic() - start) / 60:.1f} minutes", flush=True)
        for source in filter(None, [options.source, tile_size and options.also]):
            scores = official_revnet.evaluate(folder / "run", source, output_dir=folder)
            shown = (f"{x} {scores[x]:.3f}" for x in ("AP", "AP50", "mean_iou") if x in scores)
            print(f"{name}, on {source}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
