"""Decodes and encodes image files, through Pillow."""

import contextlib
import io
import os
import threading
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from official_revnet.errors import UnreadableImageError
from official_revnet.images import listing, pixel_scale

MAX_PIXELS = 300_000_000
_SMALL_IMAGE = 64 * 64
_END_OF_A_JPEG = b"\xff\xd9"
LONGEST_JPEG_SIDE = 65_500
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


without_pillows_limit = _WithoutPillowsLimit()


def open_header(file: Path | BinaryIO) -> ImageFile.ImageFile:
    """Opens an image of any size, without decoding it."""
    with without_pillows_limit:
        return Image.open(file, formats=list(listing.FORMATS))


def encode(image: Image.Image, is_lossless: bool) -> bytes:
    """Returns a PNG, or else a JPEG that loses little."""
    buffer, pixels = io.BytesIO(), image.width * image.height
    if is_lossless:  # Packing a photo tightly takes long, and gains little.
        image.save(buffer, "PNG", **{"compress_level": 1} if image.mode == "RGB" else {})
    else:
        image.save(buffer, "JPEG", quality=100 if pixels <= _SMALL_IMAGE else 95, subsampling=0)
    return buffer.getvalue()


def load(path: Path) -> Image.Image:
    """Reads an image's first frame as stored, checking its size before decoding it."""
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    try:
        with path.open("rb") as file, without_pillows_limit:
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
    """Notes the EXIF orientation in the image's `info`, for `turned`."""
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


def turned(image: Image.Image, orientation: object) -> Image.Image:
    """Applies an EXIF orientation. Returns `image` itself if that changes nothing."""
    if orientation not in range(2, 9):
        return image
    bare = image.copy()
    bare.info = {}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(bare)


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
