"""Saves the pictures of `revnet predict`, so that none replaces that of another image."""

import hashlib
import itertools
import os
from pathlib import Path

from PIL import Image

from official_revnet.errors import InputError
from official_revnet.images import drawing, image_files


class PictureFolder:
    """Names a picture after its image. Images of one name, such as a.jpg and a.png, get a number.

    A picture's JPEG comment tells which image it shows, so a later command keeps to those names.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owners: dict[str, bytes | None] = {}

    def save(self, picture: Image.Image, source: Path) -> Path:
        """Writes the picture of the image at `source`, and returns its path."""
        if max(picture.size) > image_files.LONGEST_JPEG_SIDE:
            picture = drawing.scaled(picture, image_files.LONGEST_JPEG_SIDE)
        # A digest, since a picture that is passed on should not show the user's folders.
        mark = hashlib.sha256(os.fsencode(source.resolve())).hexdigest().encode()
        numbers = itertools.chain([""], (f"-{count}" for count in itertools.count(2)))
        names = (f"{source.stem}{number}.predicted.jpg" for number in numbers)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / next(name for name in names if self._is_free_for(mark, name))
            picture.save(path, quality=90, subsampling=0, comment=mark)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self._folder}: {error}. Choose another --output_dir."
            ) from error
        return path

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
