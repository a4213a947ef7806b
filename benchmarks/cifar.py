"""Trains the shipped RevNet-38 and a plain ResNet-32 on CIFAR-10, by the same recipe.

The folder holds train/ and test/, with one folder of images for each class. A network whose result
is in --out already is not trained again, and a RevNet that was stopped goes on where it was.
"""

import argparse
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import official_revnet
from official_revnet.cli import terminal
from official_revnet.files import idx

_EXPERIMENT, _REVNET, _RESNET = "revnet_cifar10", "RevNet-38", "ResNet-32"
_BATCH = 100


def write_idx(source: Path, folder: Path) -> None:
    """Stores the images once, so that both networks get the same pixels."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        files = sorted((source / split).glob("*/*"))
        images = np.stack([np.asarray(Image.open(each).convert("RGB")) for each in files])
        labels = np.unique([each.parent.name for each in files], return_inverse=True)[1]
        for name, array in (("images", images), ("labels", labels.astype(np.uint8))):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{prefix}-{name}-idx{array.ndim}-ubyte").write_bytes(
                header + array.tobytes()
            )


def _recipe(data: Path, epochs: int) -> dict[str, Any]:
    """Returns the changes that fit the shipped schedule to `epochs`, and score after each."""
    epoch = len(idx.read_split(data, "train")[1]) // _BATCH
    intervals = ("steps_per_loop", "summary_interval", "validation_interval", "checkpoint_interval")
    steps, source = epochs * epoch, {"input_path": str(data), "global_batch_size": _BATCH}
    drops = {"learning_rate": {"stepwise": {"boundaries": [steps // 2, steps * 3 // 4]}}}
    trainer = {"train_steps": steps, "seed": 0, "optimizer_config": drops}
    return {
        "task": {"train_data": source, "validation_data": source},
        "trainer": trainer | dict.fromkeys(intervals, epoch),
    }


def _train(name: str, data: Path, epochs: int, run: Path) -> dict[str, Any]:
    from benchmarks import plain_resnet
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import loading
    from official_revnet.garden.step import TrainStep
    from official_revnet.runs import curves

    changes = json.dumps(_recipe(data, epochs))
    config = loading.load(_EXPERIMENT, [], changes)
    if name == _RESNET:
        weights, curve = plain_resnet.train(
            config, *(idx.read_split(data, x) for x in ("train", "test"))
        )
    else:
        official_revnet.train(experiment=_EXPERIMENT, model_dir=run, params_override=changes)
        by_step = curves.read_scalars([str(run / "validation")])["accuracy"]
        curve = [by_step[step] for step in sorted(by_step)]
        variables = TrainStep.build(config).model.trainable_variables
        weights = sum(each.shape.num_elements() for each in variables)
    return {"weights": weights, "accuracy": curve}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cifar", description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--epochs", type=int, default=160, help="(default: the paper's 160)")
    parser.add_argument("--only", choices=[_REVNET, _RESNET])
    parser.add_argument("--out", type=Path, default=Path("runs/cifar"))
    options = parser.parse_args()
    terminal.tune_tensorflow()
    data, out = options.out / "data", options.out / f"{options.epochs}_epochs"
    out.mkdir(parents=True, exist_ok=True)
    write_idx(options.source, data)
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "test accuracy, %"})
    for name in [options.only] if options.only else [_REVNET, _RESNET]:
        if not (file := out / f"{name}.json").exists():
            file.write_text(json.dumps(_train(name, data, options.epochs, out / name)))
        result = json.loads(file.read_text())
        curve = 100 * np.array(result["accuracy"])
        print(f"{name}: {result['weights']:,} weights, test accuracy {curve[-1]:.2f}%")
        axes.plot(range(1, len(curve) + 1), curve, marker=".", label=name)
    axes.legend()
    figure.savefig(out / "curves.png")


if __name__ == "__main__":
    main()
