"""An image, whatever holds it: it has a size and bands, and any window of it can be read."""

import abc
import os
from pathlib import Path

import numpy as np
from PIL import Image

from official_revnet.errors import UnreadableImageError
from official_revnet.images import arrays, image_files, pixel_scale, size_limit

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
# Width and height.
Size = tuple[int, int]
# Left, top, right and bottom.
Window = tuple[int, int, int, int]


class ImageSource(abc.ABC):
    """An upright image, which is read as 8-bit RGB.

    Attributes:
      bands: How many it is stored with.
      is_deep: Whether those have more than 8 bits.
      is_lossless: Whether it is stored without loss.
      plain_jpeg: A JPEG file that TensorFlow decodes to these very pixels, if there is one.
    """

    size: Size
    bands: int
    is_deep: bool = False
    is_lossless: bool = True
    plain_jpeg: Path | None = None

    @abc.abstractmethod
    def read(self, window: Window | None = None) -> Image.Image:
        """Returns a window inside the image, or all of it. The result must not be changed."""

    def read_padded(self, window: Window, colour: tuple[int, ...]) -> Image.Image:
        """Returns a window that has `colour` where it leaves the image."""
        left, top, right, bottom = window
        inside = max(left, 0), max(top, 0), min(right, self.size[0]), min(bottom, self.size[1])
        part = self.read(inside)
        padded = Image.new(part.mode, (right - left, bottom - top), colour)
        padded.paste(part, (inside[0] - left, inside[1] - top))
        return padded

    def read_within(self, limit: size_limit.SizeLimit | None) -> Image.Image:
        """Returns all of the image, scaled down smoothly if it is well above the limit."""
        if limit is None or (size := limit.size_for(self.size)) == self.size:
            return self.read()
        return self.read().resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


class Decoded(ImageSource):
    """An image that is held whole."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self.size, self.bands = image, image.size, len(image.getbands())

    def read(self, window: Window | None = None) -> Image.Image:
        with image_files.without_pillows_limit:
            return self._image.crop(window) if window else self._image


def open_source(
    given: ImageLike,
    pixels: pixel_scale.Pixels | None,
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
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if path:
        stored = image_files.load(path)
    elif isinstance(given, Image.Image):
        stored = image_files.with_orientation(given.copy())
    else:
        stored = arrays.to_image(np.asarray(given))
    unturned = pixel_scale.convert(stored, pixels or pixel_scale.Pixels(), warn)
    upright = image_files.turned(unturned, stored.info.get("orientation"))
    if labelled_size not in (None, upright.size, unturned.size):
        sizes = ("x".join(map(str, each)) for each in (unturned.size, labelled_size or ()))
        raise UnreadableImageError("is {}, but its annotation is for {} pixels".format(*sizes))
    # Some labelling tools show a photo without turning it.
    rgb = upright if labelled_size in (None, upright.size) else unturned
    source = Decoded(rgb)
    source.bands, source.is_lossless = len(stored.getbands()), stored.format != "JPEG"
    source.is_deep = stored.mode.startswith("I") or pixel_scale.DEEP_COLOURS in stored.info
    if not source.is_lossless and source.bands in (1, 3) and rgb is unturned:
        source.plain_jpeg = path  # TensorFlow ignores an EXIF orientation that is left in it.
    rgb.info = {}  # Nothing may turn it a second time.
    return source
