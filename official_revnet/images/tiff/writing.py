"""Writes an image or a class map of any size as a tiled TIFF, a tile at a time."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from official_revnet.shapes import windows
from official_revnet.shapes.windows import Size, Window

_TILE = (512, 512)
# Half of what a classic TIFF can hold, since compression may enlarge noise.
_MOST_CLASSIC_BYTES = 2**31


def write(path: Path, size: Size, read: Callable[[Window], np.ndarray], **options: Any) -> None:
    """Writes what `read` gives for each window, without loss. `options` are for tifffile."""
    first = read((0, 0, 1, 1))
    shape = (size[1], size[0], *first.shape[2:])
    tifffile.imwrite(
        path,
        map(read, windows.split(windows.whole(size), _TILE)),
        shape=shape,
        dtype=first.dtype,
        tile=_TILE,
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=math.prod(shape) * first.itemsize > _MOST_CLASSIC_BYTES,
        metadata=None,
        maxworkers=1,  # With more, it would hold many tiles.
        **options,
    )
