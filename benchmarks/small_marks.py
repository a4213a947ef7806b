"""Trains from ImageNet's weights on a made task: in tiles, and on shrunken images.

Each image is cluttered with shapes in muted colours. One square of 16 px has black and white checks
in one class, and is grey in the other. With --textures there is no mark, and the grain of the whole
image is the class. Both runs are what `revnet prepare --pretrained` writes, once with --tile_size.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

import official_revnet
from official_revnet.cli import terminal

_MARK, _CHECK, _SHAPES_PER_MEGAPIXEL = 16, 4, 250
_SHRUNKEN_BATCH = 8
_CLASSES = ("checked", "grey")
# How far each class's noise is blurred, in pixels. An image's own differs by up to a tenth.
_GRAINS = {"fine": 1.0, "medium": 1.3, "coarse": 1.7}


def draw(name: str, side: int, random: np.random.Generator) -> Image.Image:
    """Returns an image of that class. The mark's place and mean colour tell nothing."""
    image = _clutter(side, random)
    x, y = random.integers(0, side - _MARK, 2).tolist()
    rows, columns = np.indices([_MARK, _MARK]) // _CHECK
    mark = 255 * ((rows + columns) % 2) if name == "checked" else np.full_like(rows, 128)
    image.paste(Image.fromarray(mark.astype(np.uint8)), (x, y))
    return image


def draw_texture(name: str, side: int, random: np.random.Generator) -> Image.Image:
    """Returns an image with that grain. Its contrast tells nothing."""
    blur = _GRAINS[name] * random.uniform(0.9, 1.1)
    grain = cv2.GaussianBlur(random.normal(size=(side, side)), (0, 0), blur)
    grain = grain * random.uniform(10, 30) / grain.std()
    values = np.asarray(_clutter(side, random)) + grain[..., None]
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def _clutter(side: int, random: np.random.Generator) -> Image.Image:
    ground = Image.fromarray(random.integers(90, 170, (12, 12, 3), np.uint8))
    image = ground.resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(_SHAPES_PER_MEGAPIXEL * side**2 // 10**6):
        (x, y), (width, height) = random.integers(0, side, 2), random.integers(6, 70, 2)
        shape = (pen.ellipse, pen.rectangle, pen.line)[random.integers(3)]
        shape(
            [x, y, x + width, y + height], fill=tuple(random.integers(70, 190, 3).tolist()), width=2
        )
    return image


def write(folder: Path, side: int, counts: dict[str, int], textures: bool = False) -> None:
    """Writes so many images of each class into each split."""
    random, drawer = np.random.default_rng(side), draw_texture if textures else draw
    for split, count in counts.items():
        for name in _GRAINS if textures else _CLASSES:
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                drawer(name, side, random).save(folder / split / name / f"{index}.jpg", quality=92)


def _train(source: Path, folder: Path, tile_size: int | None, **flags: Any) -> str:
    """Leaves a run in `folder`, and says how it does on the test split."""
    data = official_revnet.prepare(source, folder / "data", pretrained=True, tile_size=tile_size)
    start = time.monotonic()
    official_revnet.train(data, model_dir=folder / "run", seed=0, **flags)
    seconds = time.monotonic() - start
    scores = official_revnet.evaluate(folder / "run", data, split="test", output_dir=folder)
    return f"accuracy {scores['accuracy']:.2f}, AUC {scores['auc']:.2f}, after {seconds:,.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.small_marks", description=__doc__)
    parser.add_argument("--side", type=int, default=1536)
    parser.add_argument("--tile_size", type=int, default=2048)
    parser.add_argument("--images", type=int, default=40, help="of each class, for training")
    parser.add_argument("--textures", action="store_true")
    options = parser.parse_args()
    terminal.tune_tensorflow()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = {"train": options.images, "val": 5, "test": 25}
        write(source := folder / "source", options.side, counts, options.textures)
        results = {
            "in tiles": _train(source, folder / "tiles", options.tile_size),
            "shrunken": _train(source, folder / "shrunken", None, batch_size=_SHRUNKEN_BATCH),
        }
    print("\n".join(f"Test, {run}: {result}" for run, result in results.items()))


if __name__ == "__main__":
    main()
