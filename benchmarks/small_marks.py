"""Trains on a made task where one small mark decides the class: in tiles, and on shrunken images.

Each image is cluttered with shapes in muted colours. One square of 16 px has black and white checks
in one class, and is grey in the other. Both runs are what `revnet prepare --pretrained` writes,
once with --tile_size and once without.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import official_revnet
from official_revnet.cli import terminal

_MARK, _CHECK, _SHAPES_PER_MEGAPIXEL = 16, 4, 250
_CLASSES = ("checked", "grey")


def draw(name: str, side: int, random: np.random.Generator) -> Image.Image:
    """Returns an image of that class. The mark's place and mean colour tell nothing."""
    ground = Image.fromarray(random.integers(90, 170, (12, 12, 3), np.uint8))
    image = ground.resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(_SHAPES_PER_MEGAPIXEL * side**2 // 10**6):
        (x, y), (width, height) = random.integers(0, side, 2), random.integers(6, 70, 2)
        shape = (pen.ellipse, pen.rectangle, pen.line)[random.integers(3)]
        shape(
            [x, y, x + width, y + height], fill=tuple(random.integers(70, 190, 3).tolist()), width=2
        )
    x, y = random.integers(0, side - _MARK, 2).tolist()
    rows, columns = np.indices([_MARK, _MARK]) // _CHECK
    mark = 255 * ((rows + columns) % 2) if name == "checked" else np.full_like(rows, 128)
    image.paste(Image.fromarray(mark.astype(np.uint8)), (x, y))
    return image


def write(folder: Path, side: int, counts: dict[str, int]) -> None:
    """Writes so many images of each class into each split."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        for name in _CLASSES:
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                draw(name, side, random).save(folder / split / name / f"{index}.jpg", quality=92)


def _score(source: Path, folder: Path, epochs: int, **flags: Any) -> float:
    data = official_revnet.prepare(source, folder / "data", pretrained=True, **flags)
    fastest = {"task.model.backbone.revnet.backprop": "store"}  # The gradients are the same.
    official_revnet.train(
        data, model_dir=folder / "run", epochs=epochs, seed=0, params_override=fastest
    )
    scores = official_revnet.evaluate(folder / "run", data, split="test", output_dir=folder)
    return scores["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.small_marks", description=__doc__)
    parser.add_argument("--side", type=int, default=1536)
    parser.add_argument("--tile_size", type=int, default=1024)
    parser.add_argument("--images", type=int, default=40, help="of each class, for training")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    terminal.tune_tensorflow()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "source", options.side, {"train": options.images, "val": 5, "test": 25})
        runs = {"in tiles": {"tile_size": options.tile_size}, "shrunken": {}}
        scores = {
            run: _score(folder / "source", folder / run, options.epochs, **flags)
            for run, flags in runs.items()
        }
    print("\n".join(f"Test accuracy, {run}: {score:.2f}" for run, score in scores.items()))


if __name__ == "__main__":
    main()
