"""Measures each command's peak memory on two 12-bit scenes, and on two of a tenth of the pixels.

The commands run as processes of their own, and are killed if they pass the cap. The segmenter is
narrow, so that a CPU gets through the scenes in minutes; its width adds the same to both peaks.
"""

import argparse
import contextlib
import functools
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import tifffile
from tabulate import tabulate

from official_revnet.shapes import windows

_TILE, _FIELD = 512, 96
_GROUNDS = np.array([(900, 1400, 800), (2600, 2400, 1900), (500, 700, 1800)], np.uint16)
_NARROW = {
    "task": {
        "model": {
            "backbone": {"revnet": {"filters": [8] * 4, "block_repeats": [1] * 4}},
            "decoder": {"aspp": {"num_filters": 8}},
            "head": {"num_filters": 8},
        }
    },
    "trainer": {"train_steps": 20},
}


def write_scene(source: Path, name: str, side: int, seed: int, is_striped: bool) -> None:
    """Writes fields of three classes, with noise, and their mask."""
    random = np.random.default_rng(seed)
    fields = random.integers(0, 3, [side // _FIELD + 1] * 2, np.uint8)
    noise = random.integers(0, 300, [_TILE, _TILE, 3], np.uint16)

    def tiles(is_mask: bool) -> Iterator[np.ndarray]:
        for left, top, right, bottom in windows.split((0, 0, side, side), (_TILE, _TILE)):
            labels = fields[
                np.ix_(np.arange(top, bottom) // _FIELD, np.arange(left, right) // _FIELD)
            ]
            yield labels if is_mask else _GROUNDS[labels] + noise[: bottom - top, : right - left]

    for folder, shape, dtype in (("images", (side, side, 3), "u2"), ("masks", (side, side), "u1")):
        (path := source / folder / name).parent.mkdir(parents=True, exist_ok=True)
        own = tiles(folder == "masks")
        if is_striped:
            whole = tifffile.memmap(path, shape=shape, dtype=dtype)
            for window in windows.split((0, 0, side, side), (_TILE, _TILE)):
                whole[windows.slices(window)] = next(own)
        else:
            tifffile.imwrite(
                path, own, shape=shape, dtype=dtype, tile=(_TILE, _TILE), compression="zstd"
            )


def run(folder: Path, cap_mib: int, *arguments: str) -> tuple[float, float]:
    """Returns the command's peak resident MiB, and its seconds."""
    command = [sys.executable, "-c", "from official_revnet.cli.main import main; main()"]
    start, peak = time.monotonic(), 0.0
    process = psutil.Popen([*command, *arguments], cwd=folder, stdout=sys.stderr)
    while process.poll() is None:
        # The kernel's own high-water mark misses nothing between two looks.
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        if peak > cap_mib:
            process.kill()
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return peak, time.monotonic() - start


def measure(side: int, cap_mib: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_scene(folder / "scenes/train", "a.tif", side, 0, is_striped=True)
        write_scene(folder / "scenes/val", "b.tif", side, 1, is_striped=False)
        revnet = functools.partial(run, folder, cap_mib)
        changes = f"--params_override={json.dumps(_NARROW)}"
        return {
            "prepare": revnet("prepare", "scenes", "data", f"--tile_size={_TILE}"),
            "train, with a validation": revnet("train", "data", "--model_dir=run", changes),
            "evaluate": revnet("evaluate", "run", "scenes"),
            "predict": revnet("predict", "run", "scenes/train/images/a.tif"),
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scenes", description=__doc__)
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--cap", type=int, default=3072, metavar="MIB")
    options = parser.parse_args()
    sides = round(options.side / math.sqrt(10)), options.side
    small, large = (measure(side, options.cap) for side in sides)
    rows = [[x, small[x][0], large[x][0], large[x][0] / small[x][0], large[x][1]] for x in small]
    titles = ["", *(f"MiB at {side:,} px" for side in sides), "Ratio", "Seconds"]
    print(tabulate(rows, titles, "github", floatfmt=("", ",.0f", ",.0f", ".2f", ".0f")))


if __name__ == "__main__":
    main()
