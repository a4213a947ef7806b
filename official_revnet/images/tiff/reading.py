"""Opens a TIFF file as a `Raster`: upright, and with what its tags say of its values."""

import contextlib
import contextvars
import dataclasses
import math
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from official_revnet.errors import DamagedImageError, UnreadableImageError
from official_revnet.images import rasters
from official_revnet.images.rasters import Raster
from official_revnet.images.tiff import georeferencing, main_image, planes
from official_revnet.shapes.windows import Window

LONGEST_SIDE = 200_000
_SENSE = tifffile.PHOTOMETRIC
_AS_STORED = (_SENSE.MINISBLACK, _SENSE.MINISWHITE, _SENSE.RGB, _SENSE.PALETTE)
# Pillow's names for the colour spaces that it turns into RGB.
_CONVERTED = {_SENSE.SEPARATED: "CMYK", _SENSE.YCBCR: "YCbCr", _SENSE.CIELAB: "LAB"}
# By the kind of an extra band. Corel's programs write 999.
_ALPHAS = {1: rasters.PREMULTIPLIED, 2: rasters.STRAIGHT, 999: rasters.STRAIGHT}
_ORIENTATION, _NO_DATA = 274, 42113

# What tifffile would log of a file that we read is either harmless, or becomes an error here.
_is_reading = contextvars.ContextVar("is_reading", default=False)
tifffile.logger().addFilter(lambda _: not _is_reading.get())


class _OpenFile:
    """Closes the file once no level of its image is in use."""

    def __init__(self, path: Path, **flags: Any) -> None:
        self.path, self.tiff = path, tifffile.TiffFile(path, **flags)
        self.tiff.filehandle.set_lock(True)  # Several threads read its windows.
        weakref.finalize(self, self.tiff.close)


def open_raster(path: Path, pages_are_bands: bool) -> Raster:
    """Reads only the header. `pages_are_bands` is for pages that do not say what they are."""
    with _explained(path):
        file = _OpenFile(path)
        if file.tiff.is_shaped and len(file.tiff.series) > 1:
            file = _OpenFile(path, is_shaped=False)  # Pages that were written one by one.
        series = main_image.find(file.tiff)
        main_image.check_is_one_image(series, pages_are_bands)
        if max(size := main_image.size_of(series)) > LONGEST_SIDE:
            raise UnreadableImageError(
                f"is {size[0]:,} by {size[1]:,}, more than the limit of {LONGEST_SIDE:,} pixels a "
                "side; cut it into parts"
            )
        full, *smaller = (_as_raster(file, level, series.keyframe) for level in series.levels)
        factors = ((round(max(full.size) / max(each.size)), each) for each in smaller)
        levels = {factor: each for factor, each in factors if _is_level(each, full, factor)}
        is_upright = series.keyframe.tags.valueof(_ORIENTATION, 1) == 1
        geo_tags = georeferencing.read(series.keyframe) if is_upright else {}
        return dataclasses.replace(full, levels=levels, geo_tags=geo_tags)


def _as_raster(file: _OpenFile, series: main_image.Series, main: Any) -> Raster:
    """Returns one level. The `main` page has the tags that hold for them all."""
    page, stored, size = series.keyframe, planes.Planes(series), main_image.size_of(series)
    bands, mode = series.size // math.prod(size), _colour_space(page)
    dtype = np.dtype(np.uint8 if series.dtype.kind == "b" else series.dtype)
    # Only RGB565 has several depths, and tifffile widens it.
    has_one_depth = dtype.kind == "u" and isinstance(page.bitspersample, int)
    white = 2**page.bitspersample - 1 if has_one_depth else rasters.white_of(dtype)
    is_inverted = page.photometric == _SENSE.MINISWHITE
    alpha = _ALPHAS.get(page.extrasamples[-1]) if page.extrasamples and bands in (2, 4) else None
    orientation, no_data = main.tags.valueof(_ORIENTATION, 1), _read_no_data(main)
    top_value = -1 if dtype.kind == "i" else white

    def read(window: Window) -> np.ndarray:
        with _explained(file.path):
            values = _read_upright(stored, size, window, orientation).astype(dtype, copy=False)
        if is_inverted:
            colours = values[..., : bands - bool(alpha)]
            np.subtract(top_value, colours, out=colours)
        return _to_rgb(values, mode, white) if mode else values

    upright = size[::-1] if orientation in range(5, 9) else size
    fields: dict[str, Any] = {
        "is_in_file": True,
        "is_striped": stored.is_striped and orientation not in range(5, 9),
        "is_lossless": page.compression not in (6, 7),  # Both are JPEG.
    }
    if mode:
        return Raster(upright, 3, np.dtype(np.uint8), read, **fields)
    is_grey = page.photometric in (_SENSE.MINISBLACK, _SENSE.MINISWHITE)
    has_pages = bands > page.samplesperpixel
    return Raster(
        upright,
        bands,
        dtype,
        read,
        white=white,
        alpha=alpha,
        palette=_read_palette(page) if page.photometric == _SENSE.PALETTE and bands == 1 else None,
        no_data=top_value - no_data if is_inverted and no_data is not None else no_data,
        has_layers=has_pages or (is_grey and bands - bool(alpha) not in (1, 3)),
        is_inverted=is_inverted,
        **fields,
    )


def _colour_space(page: Any) -> str | None:
    """Returns Pillow's name for the colours that tifffile gives, unless they need no converting."""
    if page.dtype is None or page.dtype.kind not in "buif":
        raise UnreadableImageError(
            f"holds values of the type {page.dtype or 'that TIFF does not define'}; save them as "
            "whole numbers or floats"
        )
    is_decoded_as_rgb = page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS and (
        page.photometric == _SENSE.YCBCR and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    )
    if page.photometric in _AS_STORED or is_decoded_as_rgb:
        return None
    mode = _CONVERTED.get(page.photometric)
    if not mode or page.samplesperpixel != Image.getmodebands(mode):
        name = getattr(page.photometric, "name", page.photometric)
        raise UnreadableImageError(
            f"has {page.samplesperpixel} bands in the colour space {name}; save it as grey or RGB"
        )
    return mode


def _to_rgb(values: np.ndarray, mode: str, white: int) -> np.ndarray:
    upper = (values >> max(white.bit_length() - 8, 0)).astype(np.uint8)
    return np.asarray(Image.frombytes(mode, upper.shape[1::-1], upper.tobytes()).convert("RGB"))


def _read_upright(
    stored: planes.Planes, size: tuple[int, int], window: Window, orientation: int
) -> np.ndarray:
    left, top, right, bottom = window
    if is_transposed := orientation in range(5, 9):
        left, top, right, bottom = top, left, bottom, right
    if is_mirrored := orientation in (2, 3, 7, 8):
        left, right = size[0] - right, size[0] - left
    if is_upside_down := orientation in (3, 4, 6, 7):
        top, bottom = size[1] - bottom, size[1] - top
    values = stored.read((left, top, right, bottom))
    values = values[:: -1 if is_upside_down else 1, :: -1 if is_mirrored else 1]
    return values.swapaxes(0, 1) if is_transposed else values


def _read_no_data(page: Any) -> float | None:
    with contextlib.suppress(ValueError):
        return float(page.tags.valueof(_NO_DATA, "").replace(",", "."))
    return None


def _read_palette(page: Any) -> np.ndarray:
    colours = np.resize(page.colormap.T, (max(2**page.bitspersample, 256), 3))
    colours = colours >> 8 if colours.max() > 255 else colours
    return np.pad(colours, [(0, 0), (0, 1)], constant_values=255).astype(np.uint8)


def _is_level(level: Raster, full: Raster, factor: int) -> bool:
    """Says whether a smaller image shows the same, with a whole number of pixels in each."""
    fits = all(
        0 <= own - side // factor <= 1 for own, side in zip(level.size, full.size, strict=True)
    )
    return factor > 1 and fits and (level.bands, level.dtype) == (full.bands, full.dtype)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    before = _is_reading.set(True)
    try:
        yield
    except UnreadableImageError as error:
        raise DamagedImageError(str(error), path) from error
    except Exception as error:  # The codecs raise many kinds.
        reason = getattr(error, "strerror", None) or error
        raise DamagedImageError(f"cannot be read: {reason}", path) from error
    finally:
        _is_reading.reset(before)
