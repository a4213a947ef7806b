"""Keeps an image or a class map that is too large for a record in a tiled TIFF beside the records.

In the record, the feature has the file's name. In `Values` that are ready for use, it has the open
image or class map.
"""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.files import fingerprints, manifest
from official_revnet.images import image_files, image_sources, rasters
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.tiff import writing
from official_revnet.labels import originals
from official_revnet.labels.record_values import Values
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.windows import Window

IMAGE, REGIONS = "image/file", "image/segmentation/class/file"
FOLDER = "large"


def store(values: Values, prepared: Path, go_on: Callable[[], None]) -> Values:
    """Writes the files, and returns the values for the record. `go_on` may raise, to stop."""
    keys = (key for key in (IMAGE, REGIONS) if key in values)
    return values | {key: [_write(values[key][0], prepared, go_on).encode()] for key in keys}


def listed(prepared: Path) -> list[str]:
    return sorted(f"{FOLDER}/{path.name}" for path in (prepared / FOLDER).glob("*.tif"))


def check_present(records: str) -> None:
    """Refuses an `input_path` whose prepared folder has lost any of its files."""
    for name in prepared.large_files if (prepared := manifest.beside(records)) else ():
        _open(Path(records).parent / name)


def open_all(values: Values, prepared: Path) -> Values:
    """Returns a record's values with its files open."""
    if fingerprint := values.get(originals.FINGERPRINT):
        return values | {IMAGE: [originals.open_image(prepared, fingerprint[0].decode())]}
    openers = {IMAGE: open_image, REGIONS: _open_regions}
    keys = (key for key in openers if key in values)
    return values | {key: [openers[key](prepared / values[key][0].decode())] for key in keys}


def open_image(path: Path) -> image_sources.ImageSource:
    return image_sources.InFile(_open(path), Pixels())


def _open_regions(path: Path) -> lazy_arrays.LazyArray:
    raster = _open(path)
    return lazy_arrays.LazyArray(raster.size, lambda window: raster.read(window)[..., 0])


def _open(path: Path) -> rasters.Raster:
    try:
        return image_files.open_raster(path)
    except UnreadableImageError as error:
        raise InputError(
            f"{path} {error}. It is a part of the prepared data, which must be on a local disk. "
            "Copy all of that folder, or prepare it again."
        ) from error


def _write(large: Any, prepared: Path, go_on: Callable[[], None]) -> str:
    is_image = isinstance(large, image_sources.ImageSource)

    def read(window: Window) -> np.ndarray:
        go_on()
        return np.asarray(large.read(window)) if is_image else large[windows.slices(window)]

    (prepared / FOLDER).mkdir(exist_ok=True)
    path = prepared / FOLDER / uuid.uuid4().hex
    try:
        size = large.size if is_image else lazy_arrays.size_of(large)
        writing.write(
            path, size, read, photometric="rgb" if is_image else "minisblack", predictor=is_image
        )
        # Named for its contents, so that the records' checksum covers it.
        name = f"{FOLDER}/{fingerprints.of_image(path, '').hex()}.tif"
        path.replace(prepared / name)
    finally:
        path.unlink(missing_ok=True)
    return name
