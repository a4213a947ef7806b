"""An image, whatever holds it: it has a size, and any window of it can be read as 8-bit RGB."""

import abc
import copy
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import UnreadableImageError
from official_revnet.images import arrays, image_files, pixel_scale, rasters
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.rasters import Raster
from official_revnet.images.size_limit import SizeLimit
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.windows import Size, Window

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
_ORDINARY, _BYTES_OF_A_USUAL_PIXEL = Pixels(), 16
_TOO_LARGE_TO_HOLD = "work at a lower resolution, with `prepare --downsample`"


class ImageSource(abc.ABC):
    """An upright image, at the resolution that its `Pixels` ask for.

    Attributes:
      full_size: Its size before it was downsampled.
      is_deep: Whether it is stored in another type than 8 bits.
      is_lossless: Whether it is stored without loss.
      plain_jpeg: A JPEG file that TensorFlow decodes to these very pixels, if there is one.
      geo_tags: Those of a TIFF file, which may have none. None for any other image.
    """

    size: Size
    full_size: Size
    is_deep: bool = False
    is_lossless: bool = True
    plain_jpeg: Path | None = None
    geo_tags: Mapping[int, Any] | None = None

    @abc.abstractmethod
    def read(self, window: Window | None = None) -> Image.Image:
        """Returns a window inside the image, or all of it. The result must not be changed."""

    @abc.abstractmethod
    def read_scaled(self, size: Size) -> Image.Image:
        """Returns all of the image, scaled smoothly."""

    @abc.abstractmethod
    def sample(self) -> Image.Image:
        """Returns pixels from all over the image, without reading all of a large one."""

    @abc.abstractmethod
    def cropped(self, window: Window) -> "ImageSource":
        """Returns a window as an image of its own."""

    def read_padded(self, window: Window, colour: tuple[int, ...]) -> Image.Image:
        """Returns a window that has `colour` where it leaves the image."""
        part = self.read(inside := windows.clipped(window, self.size))
        padded = Image.new(part.mode, windows.size_of(window), colour)
        padded.paste(part, (inside[0] - window[0], inside[1] - window[1]))
        return padded

    def read_within(self, limit: SizeLimit | None) -> Image.Image:
        """Returns all of the image, scaled down smoothly if it is well above the limit."""
        size = self.check_within(limit)
        return self.read() if size == self.size else self.read_scaled(size)

    def check_within(self, limit: SizeLimit | None) -> Size:
        """Returns the size that `read_within` gives, unless that is too large to be held."""
        size = limit.size_for(self.size) if limit else self.size
        rasters.check_decodable(size, _TOO_LARGE_TO_HOLD)
        return size


class Decoded(ImageSource):
    """An image that is held whole."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self.size, self.full_size = image, image.size, image.size

    def read(self, window: Window | None = None) -> Image.Image:
        with image_files.without_pillows_limit:
            return self._image.crop(window) if window else self._image

    def read_scaled(self, size: Size) -> Image.Image:
        return self._image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)

    def sample(self) -> Image.Image:
        return self._image

    def cropped(self, window: Window) -> ImageSource:
        part = copy.copy(self)
        part._image, part.size, part.plain_jpeg = self.read(window), windows.size_of(window), None
        return part


class InFile(ImageSource):
    """An image that is read from its file a window at a time, and from its pyramid if it can be.

    Any of its methods may raise a `DamagedImageError`.
    """

    def __init__(self, raster: Raster, pixels: Pixels) -> None:
        self._raster, self._pixels = raster, pixels
        self._values = _as_rgb(raster, pixels, pixels.downsample)
        self.size, self.full_size = lazy_arrays.size_of(self._values), raster.size
        self._window = windows.whole(self.size)

    def read(self, window: Window | None = None) -> Image.Image:
        own = windows.moved(window, *self._window[:2]) if window else self._window
        rasters.check_decodable(windows.size_of(own), _TOO_LARGE_TO_HOLD)
        return Image.fromarray(self._values[windows.slices(own)])

    def read_scaled(self, size: Size) -> Image.Image:
        downsample = self._pixels.downsample
        most = max(int(downsample * min(self.size[0] / size[0], self.size[1] / size[1])), 1)
        level = max((x for x in self._raster.levels if x <= most), default=1)
        values = _as_rgb(self._raster, self._pixels, factor := most // level * level)
        left, top, right, bottom = (each * downsample // factor for each in self._window)
        part = Image.fromarray(values[top : max(bottom, top + 1), left : max(right, left + 1)])
        return part.resize(size, Image.Resampling.BICUBIC)

    def sample(self) -> Image.Image:
        level = (
            self._raster.levels[max(self._raster.levels)] if self._raster.levels else self._raster
        )
        return pixel_scale.convert(np.vstack([*level.samples()]), level, self._pixels)

    def cropped(self, window: Window) -> ImageSource:
        part = copy.copy(self)
        part._window, part.size = windows.moved(window, *self._window[:2]), windows.size_of(window)
        return part


def open_source(
    given: ImageLike,
    pixels: Pixels | None,
    warn: pixel_scale.Warn,
    labelled_size: Size | None = None,
) -> ImageSource:
    """Opens a file, a PIL image or an array. Raises `UnreadableImageError`.

    Args:
      pixels: How its values become 8-bit RGB.
      warn: Is told, without the image's name, if it seems to be misread: for example, if it uses
        12 bits where `pixels` expects 16.
      labelled_size: The size that its annotations state, which it must have.
    """
    pixels = pixels or _ORDINARY
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if path:
        raster = image_files.open_raster(path, pages_are_bands=bool(pixels.bands))
    elif isinstance(given, Image.Image):
        own = given.copy()
        raster = rasters.of_picture(own, orientation=image_files.read_orientation(own))
    else:
        raster = arrays.to_raster(np.asarray(given), pixels)
    upright = raster.size[::-1] if raster.orientation in range(5, 9) else raster.size
    if labelled_size not in (None, upright, raster.size):
        sizes = ("x".join(map(str, each)) for each in (raster.size, labelled_size or ()))
        raise UnreadableImageError("is {}, but its annotation is for {} pixels".format(*sizes))
    pixel_scale.check(raster, pixels, warn)
    # Some labelling tools show a photo without turning it.
    turns = labelled_size in (None, upright) and raster.orientation in range(2, 9)
    source: ImageSource
    if raster.is_in_file and (raster.levels or windows.is_large(raster.size)):
        source = InFile(raster, pixels)
    else:
        source = _decode(raster, pixels, turns)
    source.is_deep, source.is_lossless = raster.is_deep, raster.is_lossless
    source.geo_tags = raster.geo_tags if raster.is_in_file else None
    is_jpeg = not raster.is_lossless and raster.picture and raster.picture.mode in ("L", "RGB")
    if is_jpeg and not (turns or pixels.changes_8_bits or pixels.downsample > 1):
        source.plain_jpeg = path  # TensorFlow ignores an EXIF orientation that is left in it.
    return source


def _decode(raster: Raster, pixels: Pixels, turns: bool) -> Decoded:
    if raster.picture and not pixels.changes_8_bits:
        rgb = pixel_scale.convert_picture(raster.picture, pixels)
    else:
        rgb = Image.fromarray(_as_rgb(raster, pixels, 1)[:, :])
    rgb = image_files.turned(rgb, raster.orientation) if turns else rgb
    rgb.info = {}  # Nothing may turn it a second time.
    factor = pixels.downsample
    width, height = (side // factor * factor or side for side in rgb.size)
    source = Decoded(rgb.reduce(factor, (0, 0, width, height)) if factor > 1 else rgb)
    source.full_size = rgb.size
    return source


def _as_rgb(raster: Raster, pixels: Pixels, factor: int) -> lazy_arrays.LazyArray:
    """Returns the image with a pixel for each square of `factor` a side that fits in it."""
    finest = max((x for x in raster.levels if factor % x == 0), default=1)
    level, rest = raster.levels.get(finest, raster), factor // finest

    def read(window: Window) -> np.ndarray:
        left, top, right, bottom = (each * rest for each in window)
        values = level.read(windows.clipped((left, top, right, bottom), level.size))
        if rest == 1 and pixel_scale.is_rgb_already(level, pixels):
            return values
        return np.asarray(pixel_scale.convert(values, level, pixels).reduce(rest))

    cost = rest**2 * math.ceil(level.bands * level.dtype.itemsize / _BYTES_OF_A_USUAL_PIXEL)
    return lazy_arrays.LazyArray(downsampled(raster.size, factor), read, cost, level.is_striped)


def downsampled(size: Size, factor: int) -> Size:
    return max(size[0] // factor, 1), max(size[1] // factor, 1)
