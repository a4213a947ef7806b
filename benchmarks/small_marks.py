"""Trains on a made task where one small mark decides the class: in tiles, and on shrunken images.

Each image is cluttered with shapes in muted colours. One square of 16 px has black and white checks
in one class, and is grey in the other. Both runs are what `revnet prepare` writes, once with
--tile_size and once without. They start from one backbone, which has learnt the same task on
close-ups: small images with a mark of the same size. With --from_imagenet they start without that.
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
_CLOSE_UP, _CLOSE_UP_EPOCHS = 256, 4
# Shrunken images are cheap, so that run gets the benefit of more steps.
_SHRUNKEN_EPOCHS, _SHRUNKEN_BATCH = 10, 8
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
    random = np.random.default_rng(side)
    for split, count in counts.items():
        for name in _CLASSES:
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                draw(name, side, random).save(folder / split / name / f"{index}.jpg", quality=92)


def _train(source: Path, folder: Path, prepared_with: dict[str, Any], **flags: Any) -> float:
    """Leaves a run in `folder`, and returns its accuracy on the test split."""
    data = official_revnet.prepare(source, folder / "data", **prepared_with)
    fastest = {"task.model.backbone.revnet.backprop": "store"}  # The gradients are the same.
    official_revnet.train(data, model_dir=folder / "run", seed=0, params_override=fastest, **flags)
    scores = official_revnet.evaluate(folder / "run", data, split="test", output_dir=folder)
    return scores["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.small_marks", description=__doc__)
    parser.add_argument("--side", type=int, default=1536)
    parser.add_argument("--tile_size", type=int, default=1024)
    parser.add_argument("--images", type=int, default=40, help="of each class, for training")
    parser.add_argument("--epochs", type=int, default=1, help="in tiles")
    parser.add_argument("--from_imagenet", action="store_true")
    options = parser.parse_args()
    terminal.tune_tensorflow()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = {"train": options.images, "val": 5, "test": 25}
        start: dict[str, Any] = {"pretrained": True}
        tiles, scores, source = {"tile_size": options.tile_size}, {}, folder / "large"
        if not options.from_imagenet:
            write(folder / "small", _CLOSE_UP, counts)
            scores["on close-ups"] = _train(
                folder / "small", folder / "first", start | tiles, epochs=_CLOSE_UP_EPOCHS
            )
            start = {"init": folder / "first/run"}
        write(source, options.side, counts)
        scores["in tiles"] = _train(source, folder / "tiles", start | tiles, epochs=options.epochs)
        epochs = max(_SHRUNKEN_EPOCHS, options.epochs)
        scores["shrunken"] = _train(
            source, folder / "shrunken", start, epochs=epochs, batch_size=_SHRUNKEN_BATCH
        )
    print("\n".join(f"Test accuracy, {run}: {score:.2f}" for run, score in scores.items()))


if __name__ == "__main__":
    main()
