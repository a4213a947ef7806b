"""Opens and encodes image files. Pillow decodes all but TIFF and 16-bit colours."""

import contextlib
import io
import os
import threading
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
from PIL import ExifTags, Image, ImageFile, ImageOps

from official_revnet.errors import UnreadableImageError
from official_revnet.images import listing, rasters
from official_revnet.images.tiff import reading as tiff
from official_revnet.shapes.windows import Size

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DICOM_MARK, _DICOM_PLACE = b"DICM", 128
_SMALL_IMAGE = 64 * 64
_END_OF_A_JPEG = b"\xff\xd9"
LONGEST_JPEG_SIDE = 65_500
NOT_AN_IMAGE = "not a JPEG, PNG, WebP, BMP, GIF or TIFF image"


class _WithoutPillowsLimit:
    """Lifts Pillow's own, lower limit while any thread is inside. Ours takes its place."""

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


class Header(NamedTuple):
    """What a file says before it is decoded. The fields are those of an upright `Raster`."""

    size: Size
    bands: int
    is_deep: bool
    has_alpha: bool
    is_in_file: bool = False


def open_raster(path: Path, pages_are_bands: bool = False) -> rasters.Raster:
    """Opens an image, or an animation's first frame. Raises `UnreadableImageError`.

    A TIFF is decoded as it is read. `pages_are_bands` is for one that does not say what they are.
    """
    try:
        with path.open("rb") as file:
            if not _is_tiff(file, path):
                return _decode(file)
    except UnreadableImageError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(NOT_AN_IMAGE) from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"cannot be read: {reason}") from error
    return tiff.open_raster(path, pages_are_bands)


def read_header(path: Path) -> Header | None:
    """Returns None if the file is unreadable. That is reported when its turn comes."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        if _is_tiff(file, path):
            x = tiff.open_raster(path, pages_are_bands=True)
            return Header(
                x.size, x.bands if x.palette is None else 3, x.is_deep, bool(x.alpha), True
            )
        image = open_header(file)
        # Pillow would decode a whole PNG to look for EXIF data at its end.
        turn = read_orientation(image) if "exif" in image.info else None
        size = (image.height, image.width) if turn in range(5, 9) else image.size
        bands = 3 if image.mode in ("P", "CMYK") else len(image.getbands())
        is_deep = image.mode.startswith("I") or _has_deep_colours(image)
        return Header(size, bands, is_deep, image.mode in ("LA", "RGBA"))
    return None


def upright_size(path: Path) -> Size | None:
    """Returns the width and height that a viewer shows, or None if the header is unreadable."""
    return header.size if (header := read_header(path)) else None


def read_orientation(image: Image.Image) -> object:
    with contextlib.suppress(Exception):  # Damaged EXIF data spoils no pixel.
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def turned(image: Image.Image, orientation: object) -> Image.Image:
    """Applies an EXIF orientation. Returns `image` itself if that changes nothing."""
    if orientation not in range(2, 9):
        return image
    bare = image.copy()
    bare.info = {}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(bare)


def _is_tiff(file: BinaryIO, path: Path) -> bool:
    """Looks at the file's start. It refuses the formats that may pass for a TIFF."""
    start = file.read(_DICOM_PLACE + len(_DICOM_MARK))
    file.seek(0)
    if why := listing.why_not_read(".dcm" if start[_DICOM_PLACE:] == _DICOM_MARK else path.suffix):
        raise UnreadableImageError(why)
    return start.startswith(_TIFF_STARTS)


def _decode(file: BinaryIO) -> rasters.Raster:
    image = open_header(file)
    rasters.check_decodable(image.size, "save it as a tiled TIFF, or scale it down")
    if image.format in ("JPEG", "MPO") and _is_filled_up_with_zeros(file):
        raise OSError("it ends in zeros, as after a copy that was cut off")
    is_deep = _has_deep_colours(image)
    with without_pillows_limit:
        image.load()  # Even for deep colours, since it checks the file and finds the EXIF data.
    orientation = read_orientation(image)
    if is_deep:
        file.seek(0)
        return rasters.of_array(imagecodecs.png_decode(file.read()), orientation=orientation)
    return rasters.of_picture(image, orientation=orientation, is_lossless=image.format != "JPEG")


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
    """Says whether a file that is not yet decoded has colours of which Pillow keeps only half."""
    is_coloured = image.format == "PNG" and image.mode in ("RGB", "RGBA")
    return is_coloured and ";16" in str(image.tile[0][3])
