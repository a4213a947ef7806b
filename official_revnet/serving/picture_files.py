"""Saves what `revnet predict` draws, so that nothing replaces that of another image."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.images import drawing, image_files
from official_revnet.images.image_sources import ImageSource
from official_revnet.images.tiff import georeferencing, writing
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.lazy_arrays import Array

LONGEST_SIDE = image_files.LONGEST_JPEG_SIDE
_PICTURE, _CLASS_MAP = ".predicted.jpg", ".classes.tif"


class PictureFolder:
    """Names a picture after its image. Images of one name, such as a.jpg and a.png, get a number.

    A picture's JPEG comment tells which image it shows, so a later command keeps to those names.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owners: dict[str, bytes | None] = {}

    def save(self, picture: Image.Image, source: Path) -> Path:
        """Writes the picture of the image at `source`, and returns its path."""
        # A digest, since a picture that is passed on should not show the user's folders.
        mark = hashlib.sha256(os.fsencode(source.resolve())).hexdigest().encode()
        numbers = itertools.chain([""], (f"-{count}" for count in itertools.count(2)))
        names = (f"{source.stem}{number}{_PICTURE}" for number in numbers)
        with self._writing():
            path = self._folder / next(name for name in names if self._is_free_for(mark, name))
            picture.save(path, quality=90, subsampling=0, comment=mark)
        return path

    def save_class_map(self, labels: Array, picture: Path, image: ImageSource, factor: int) -> Path:
        """Writes a TIFF beside the picture. `factor` is how far the image was downsampled."""
        path = picture.with_name(picture.name.removesuffix(_PICTURE) + _CLASS_MAP)
        options: dict[str, Any] = {
            "extratags": georeferencing.as_extra_tags(image.geo_tags or {}, factor)
        }
        if labels[:1, :1].itemsize == 1:
            colours = [(0, 0, 0), *map(drawing.colour_of, range(1, 256))]
            options |= {"photometric": "palette", "colormap": np.array(colours, np.uint16).T * 257}
        unfinished = path.with_name(f".{path.name}")
        with self._writing():
            try:
                size = lazy_arrays.size_of(labels)
                writing.write(unfinished, size, lambda x: labels[windows.slices(x)], **options)
                return unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write to {self._folder}: {error}. Choose another --output_dir."
            ) from error

    def _is_free_for(self, mark: bytes, name: str) -> bool:
        if name not in self._owners:
            path = self._folder / name
            self._owners[name] = _read_mark(path) if path.exists() else mark
        return self._owners[name] == mark


def _read_mark(path: Path) -> bytes | None:
    try:
        with image_files.open_header(path) as picture:
            return picture.info.get("comment")
    except OSError:
        return None
