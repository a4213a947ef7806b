"""Measures each command's peak memory on slides, and on slides of twice the side.

A slide is a JPEG TIFF in tiles, with a pyramid. It is glass but for a megapixel of clutter in one
window, so that a CPU gets through it in minutes. The recipe is that of `revnet prepare
--pretrained --tile_size=2048`, cut to two steps of one slide. A command is killed above the cap.
"""

import argparse
import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tabulate import tabulate

from benchmarks import scenes, small_marks
from official_revnet.shapes import windows

_TILE, _TISSUE, _GLASS, _PYRAMID = 512, 1024, (242, 242, 242), (1, 4, 16)
_MARGIN = 256
_TWO_STEPS = {
    "task": {"train_data": {"global_batch_size": 1}},
    "trainer": {"train_steps": 2},
}


def write_slide(path: Path, side: int, name: str, seed: int) -> None:
    tissue = small_marks.draw(name, _TISSUE, np.random.default_rng(seed))
    glass = Image.new("RGB", (_TILE, _TILE), _GLASS)
    only_glass = imagecodecs.jpeg8_encode(np.asarray(glass))

    def tiles(factor: int) -> Iterator[Any]:
        own, start = tissue.reduce(factor), _MARGIN // factor
        for left, top, *_ in windows.split(windows.whole((side // factor,) * 2), glass.size):
            if all(-_TILE < each - start < own.width for each in (left, top)):
                (tile := glass.copy()).paste(own, (start - left, start - top))
                yield imagecodecs.jpeg8_encode(np.asarray(tile))
            else:
                yield only_glass

    path.parent.mkdir(parents=True)
    with tifffile.TiffWriter(path) as file:
        for factor in _PYRAMID:
            role: Any = {"subifds": len(_PYRAMID) - 1} if factor == 1 else {"subfiletype": 1}
            options: dict[str, Any] = {"tile": glass.size, "compression": "jpeg", "metadata": None}
            shape = side // factor, side // factor, 3
            file.write(tiles(factor), shape=shape, dtype=np.uint8, **options, **role)


def measure(side: int, cap_mib: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, own in enumerate(("train/checked", "train/grey", "val/checked", "val/grey")):
            write_slide(folder / "slides" / own / "a.tif", side, Path(own).name, seed)
        revnet = functools.partial(scenes.run, folder, cap_mib)
        changes = f"--params_override={json.dumps(_TWO_STEPS)}"
        return {
            "prepare": revnet("prepare", "slides", "data", "--pretrained", "--tile_size=2048"),
            "train": revnet("train", "data", "--model_dir=run", "--mode=train", changes),
            "predict": revnet("predict", "run", "slides/val/checked/a.tif", "--heat_map"),
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.slides", description=__doc__)
    parser.add_argument("--side", type=int, default=32_768)
    parser.add_argument("--cap", type=int, default=3072, metavar="MIB")
    options = parser.parse_args()
    sides = options.side, 2 * options.side
    small, large = (measure(side, options.cap) for side in sides)
    rows = [[x, *small[x], *large[x], large[x][0] / small[x][0]] for x in small]
    titles = [f"{unit} at {side:,} px" for side in sides for unit in ("MiB", "Seconds")]
    print(tabulate(rows, ["", *titles, "Ratio"], "github", floatfmt=("", *[",.0f"] * 4, ".2f")))


if __name__ == "__main__":
    main()
