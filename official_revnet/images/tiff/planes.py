"""Reads windows of a TIFF image's stored values, without holding a large one."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from official_revnet.errors import UnreadableImageError
from official_revnet.images import rasters
from official_revnet.images.tiff import main_image
from official_revnet.shapes import windows
from official_revnet.shapes.windows import Window

# A smaller image is quicker to decode whole.
_MOST_BYTES_DECODED_WHOLE = 2**25


class Planes:
    """The arrays that hold one level of an image: one for all of its bands, or one for each page.

    Attributes:
      is_striped: As for a `LazyArray`.
    """

    def __init__(self, series: main_image.Series) -> None:
        self._series, first = series, series.keyframe
        self._axes, size = main_image.axes_of(series), main_image.size_of(series)
        self._is_raw = first.is_final and series.transform is None
        chunk = (first.tilewidth or first.imagewidth, first.tilelength or first.rowsperstrip)
        has_pages = (first.imagewidth, first.imagelength) == size
        is_one_block = self._is_raw and series.dataoffset is not None
        has_chunks = has_pages and (self._is_raw or math.prod(chunk) < math.prod(size))
        is_small = series.nbytes <= _MOST_BYTES_DECODED_WHOLE
        self._is_held = is_small or not (is_one_block or has_chunks)
        self.is_striped = not (self._is_held or first.is_tiled)
        if self._is_held or not self._is_raw:
            rasters.check_decodable(size if self._is_held else chunk, "save it in tiles")

    def read(self, window: Window) -> np.ndarray:
        """Returns values by row, column and band."""
        index = dict(zip("YX", windows.slices(window), strict=True))
        parts = []
        for axes, get_array in self._arrays:
            values = np.array(get_array()[tuple(index.get(axis, slice(None)) for axis in axes)])
            values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
            parts.append(values.reshape(*values.shape[:2], -1))
        joined = np.dstack(parts) if parts[1:] else parts[0]
        return joined.astype(joined.dtype.newbyteorder("="), copy=False)

    @functools.cached_property
    def _arrays(self) -> list[tuple[str, Callable[[], Any]]]:
        """Each array's axes, and a function that returns it."""
        series: Any = self._series
        if _is_cut_short(series):
            raise UnreadableImageError("is cut short; copy it again")
        if self._is_held:
            return [(self._axes, _once(series.asarray))]
        if self._is_raw and series.dataoffset is not None:
            return [(self._axes, _mapper(series.keyframe, series.dataoffset, series.shape))]
        return [(series.keyframe.axes, _opener(page)) for page in series]


def _once(decode: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
    """Threads that read the first windows together would each decode all of the image."""
    lock, cached = threading.Lock(), functools.cache(decode)

    def get() -> np.ndarray:
        with lock:
            return cached()

    return get


def _is_cut_short(series: Any) -> bool:
    if series.dataoffset is not None:
        return series.dataoffset + series.nbytes > series.keyframe.parent.filehandle.size
    return any(
        np.add(page.dataoffsets, page.databytecounts).max(initial=0) > page.parent.filehandle.size
        for page in series
    )


def _opener(page: Any) -> Callable[[], Any]:
    if page.is_final and (np.diff(page.dataoffsets) == page.databytecounts[:-1]).all():
        return _mapper(page, page.dataoffsets[0], page.shape)
    import zarr  # Slow to import, and only large images need it.

    store = page.aszarr(fillvalue=page.keyframe.nodata)
    return functools.cache(lambda: zarr.open_array(store, mode="r"))


def _mapper(page: Any, offset: int, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
    """Maps values that lie in the file as they are, since one strip may hold them all.

    Each window gets a new map, or the process would keep all that it has read.
    """
    file, dtype = page.parent, page.dtype.newbyteorder(page.parent.byteorder)
    return lambda: np.memmap(file.filehandle.path, dtype, "r", offset, shape)
