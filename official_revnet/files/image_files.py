"""Reads images as people have them, into upright 8-bit RGB."""

import contextlib
import io
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from official_revnet.errors import InputError
from official_revnet.files import pixel_scale
from official_revnet.files.pixel_scale import Pixels, UnreadableImageError, Warn

MAX_PIXELS = 300_000_000
_SMALL_IMAGE = 64 * 64
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_END_OF_A_JPEG = b"\xff\xd9"
LONGEST_JPEG_SIDE = 65_500
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
NOT_AN_IMAGE = "not a JPEG, PNG, WebP, BMP, GIF or TIFF image"


class _WithoutPillowsLimit:
    """Lifts Pillow's own, lower limit while any thread is inside. `MAX_PIXELS` takes its place."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                Image.MAX_IMAGE_PIXELS = self._limit


_without_pillows_limit = _WithoutPillowsLimit()


def open_header(file: Path | BinaryIO) -> ImageFile.ImageFile:
    """Opens an image of any size, without decoding it."""
    with _without_pillows_limit:
        return Image.open(file, formats=_FORMATS)


def encode(image: Image.Image, is_lossless: bool) -> bytes:
    """Returns a PNG, or else a JPEG that loses little."""
    buffer, pixels = io.BytesIO(), image.width * image.height
    if is_lossless:  # Packing a photo tightly takes long, and gains little.
        image.save(buffer, "PNG", **{"compress_level": 1} if image.mode == "RGB" else {})
    else:
        image.save(buffer, "JPEG", quality=100 if pixels <= _SMALL_IMAGE else 95, subsampling=0)
    return buffer.getvalue()


def cut_window(
    image: Image.Image, corner: Sequence[int], size: tuple[int, int], padding: int | tuple[int, ...]
) -> Image.Image:
    """Returns the part of `size` from `corner` on, with `padding` where it leaves the image."""
    window = Image.new(image.mode, size, padding)
    window.paste(image, (-corner[0], -corner[1]))
    return window


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def has_jpeg_suffix(path: Path | str) -> bool:
    return os.fspath(path).lower().endswith(_JPEG_SUFFIXES)


def entries(folder: Path) -> list[Path]:
    """Returns a folder's contents in order, without what operating systems leave there."""
    return [folder / name for name, _ in _listed(folder)]


def image_names(folder: Path) -> list[str]:
    """Returns the names of the images that lie directly in a folder, in order."""
    names = (name for name, is_folder in _listed(folder) if not is_folder)
    return [name for name in names if name.lower().endswith(_SUFFIXES)]


def files_under(
    folder: Path, with_hidden: bool = False, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yields every file at any depth. Links are followed, except those that lead in a circle."""
    if (real := folder.resolve()) in ancestors:
        return
    for name, is_folder in _listed(folder, with_hidden):
        if not is_folder:
            yield folder / name
        elif not is_hidden(name) or os.access(folder / name, os.R_OK | os.X_OK):
            yield from files_under(folder / name, with_hidden, (*ancestors, real))


def is_hidden(name: str) -> bool:
    """Says whether a file or a folder is of the kind that systems and tools keep for themselves."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _listed(folder: Path, with_hidden: bool = False) -> list[tuple[str, bool]]:
    """Returns each name in a folder, and whether it is a folder's. Only a link needs a look."""
    with os.scandir(folder) as found:
        return sorted(
            (each.name, Path(each).is_dir() if each.is_symlink() else each.is_dir())
            for each in found
            if with_hidden or not is_hidden(each.name)
        )


def expand(paths: Sequence[Path]) -> list[Path]:
    """Replaces each folder with the images under it."""
    found = []
    for path in paths:
        files = list(filter(has_image_suffix, files_under(path))) if path.is_dir() else [path]
        if not files or not path.exists():
            raise InputError(f"There is no image at {path}. Give image files or folders of them.")
        found += files
    return found


def read(path: Path, pixels: Pixels | None = None, warn: Warn | None = None) -> Image.Image:
    """Reads an image's first frame, upright. `pixels` and `warn` are as for `to_rgb`."""
    image = upright(to_rgb(load(path), pixels, warn))
    image.info.clear()  # Nothing may turn it a second time.
    return image


def load(path: Path) -> Image.Image:
    """Reads an image's first frame as stored, checking its size before decoding it."""
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    try:
        with path.open("rb") as file, _without_pillows_limit:
            image = open_header(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO") and _is_filled_up_with_zeros(file):
                raise OSError("it ends in zeros, as after a copy that was cut off")
            is_deep = _has_deep_colours(image)
            image.load()
            if is_deep:
                image.info[pixel_scale.DEEP_COLOURS] = _deep_colours(path)
            return with_orientation(image)
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(NOT_AN_IMAGE) from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"cannot be read: {reason}") from error


def with_orientation(image: Image.Image) -> Image.Image:
    """Notes the EXIF orientation in the image's `info`, for `upright`."""
    with contextlib.suppress(Exception):  # Damaged EXIF data spoils no pixel.
        image.info["orientation"] = image.getexif().get(ExifTags.Base.Orientation)
    return image


def upright_size(path: Path) -> tuple[int, int] | None:
    """Returns the width and height that a viewer shows, or None if the header is unreadable."""
    with contextlib.suppress(Exception), open_header(path) as image:
        # Pillow would decode a whole PNG to look for EXIF data at its end.
        turn = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
        return (image.height, image.width) if turn in range(5, 9) else image.size
    return None


def depth_and_bands(path: Path) -> tuple[bool, bool]:
    """Says, from the header, whether a file has more than 8 bits, and whether a fourth band."""
    with contextlib.suppress(Exception), open_header(path) as image:
        return image.mode.startswith("I") or _has_deep_colours(image), image.mode == "RGBA"
    return False, False


def upright(image: Image.Image) -> Image.Image:
    """Applies the EXIF orientation. Returns `image` itself if there is none."""
    if image.info.get("orientation") not in range(2, 9):
        return image
    bare = image.copy()
    bare.info = {key: image.info[key] for key in ("transparency",) if key in image.info}
    bare.getexif()[ExifTags.Base.Orientation] = image.info["orientation"]
    return ImageOps.exif_transpose(bare)


def to_rgb(
    image: Image.Image, pixels: Pixels | None = None, warn: Warn | None = None
) -> Image.Image:
    """Converts to 8-bit RGB. Returns `image` itself if it is that already.

    `warn` is told, without the file's name, if the image seems to be misread: for example, if it
    uses 12 bits where `pixels` expects 16. By default that is a Python warning.
    """
    rgb = pixel_scale.convert(image, pixels or Pixels(), warn or _python_warning)
    if rgb is not image:
        rgb.info = {"orientation": image.info.get("orientation")}
    return rgb


def _python_warning(problem: str) -> None:
    warnings.warn(f"An image {problem}.", stacklevel=2)


def _is_filled_up_with_zeros(file: BinaryIO) -> bool:
    """Says whether zeros stand for the end of a JPEG whose header has just been read.

    Pillow would decode them as pixels.
    """
    pixels_start = file.tell()
    file.seek(-1, os.SEEK_END)
    if file.read(1) != b"\0":
        return False
    file.seek(pixels_start)
    return _END_OF_A_JPEG not in file.read()


def _has_deep_colours(image: ImageFile.ImageFile) -> bool:
    """Says whether a file that is not yet decoded has colours of 16 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.getexif().get(ExifTags.Base.BitsPerSample, ())
    return image.format == "PNG" and ";16" in str(image.tile[0][3])


def _deep_colours(path: Path) -> np.ndarray:
    import cv2  # Pillow keeps only the upper 8 bits of a colour.

    if (values := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise OSError("its 16-bit colours cannot be decoded")
    return values[..., 2::-1]
