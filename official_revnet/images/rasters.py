"""An image's values as they are stored, before they become 8-bit RGB."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import UnreadableImageError
from official_revnet.shapes import windows
from official_revnet.shapes.windows import Size, Window

MOST_PIXELS_DECODED = 300_000_000
STRAIGHT, PREMULTIPLIED = "straight", "premultiplied"
_SAMPLES_A_SIDE, _SAMPLE_SIDE = 8, 256


@dataclasses.dataclass(frozen=True)
class Raster:
    """Values by row, column and band. Higher ones are brighter.

    Attributes:
      read: Returns a window.
      white: The highest value that its bits allow, or 1 for floats.
      alpha: If the last band is said to be opacity, whether the others are multiplied by it.
      palette: If the one band holds indices, the 8-bit RGBA of each.
      no_data: The value that the file gives to pixels that were not measured.
      has_layers: Whether its bands are separate layers, and not said to be colours.
      is_inverted: Whether the file has these values upside down, with zero for white.
      picture: The same as a PIL image, if it came as one of 8 bits.
      orientation: The EXIF orientation that has yet to be applied.
      is_in_file: Whether its windows are read from a file, so that it may be of any size.
      is_striped: As for a `LazyArray`.
      levels: The smaller copies in its pyramid, by how many times smaller they are.
      geo_tags: Its GeoTIFF tags, by number.
    """

    size: Size
    bands: int
    dtype: np.dtype
    read: Callable[[Window], np.ndarray]
    white: int = 255
    alpha: str | None = None
    palette: np.ndarray | None = None
    no_data: float | None = None
    has_layers: bool = False
    is_inverted: bool = False
    is_lossless: bool = True
    picture: Image.Image | None = None
    orientation: object = None
    is_in_file: bool = False
    is_striped: bool = False
    levels: Mapping[int, "Raster"] = dataclasses.field(default_factory=dict)
    geo_tags: Mapping[int, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_deep(self) -> bool:
        """Whether its values need a range to become 8 bits."""
        return self.dtype != np.uint8 and self.palette is None

    def samples(self) -> Iterator[np.ndarray]:
        """Yields windows of one size from all over the image. They cover a small one."""
        width, height = (min(side, _SAMPLE_SIDE) for side in self.size)
        lefts, tops = (
            np.linspace(0, side - own, min(math.ceil(side / own), _SAMPLES_A_SIDE), dtype=int)
            for side, own in zip(self.size, (width, height), strict=True)
        )
        for top in tops.tolist():
            for left in lefts.tolist():
                yield self.read((left, top, left + width, top + height))

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """Says for each of these values whether it stands for no data."""
        missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
        if self.no_data is not None:
            with np.errstate(over="ignore"):
                missing |= values == self.no_data
        return missing


def of_array(values: np.ndarray, is_alpha_possible: bool = True, **fields: Any) -> Raster:
    """Takes grey, or bands that come last. If possible, the last of two or four is opacity."""
    values = np.atleast_3d(values)
    height, width, bands = values.shape
    dtype = values.dtype.newbyteorder("=")
    has_alpha = is_alpha_possible and bands in (2, 4)
    fields |= {"white": white_of(dtype), "alpha": STRAIGHT if has_alpha else None}
    return Raster((width, height), bands, dtype, lambda x: values[windows.slices(x)], **fields)


def of_picture(image: Image.Image, **fields: Any) -> Raster:
    if image.mode[0] in "IF":
        return of_array(np.asarray(image), **fields)
    mode = image.mode
    if mode not in ("1", "L", "P", "LA"):
        mode = "RGBA" if image.has_transparency_data else "RGB"
    if mode == "P":
        ramp = image.resize((256, 1))
        ramp.putdata(range(256))
        fields["palette"] = np.asarray(ramp.convert("RGBA"))[0]

    def read(window: Window) -> np.ndarray:
        # Unlike `crop`, this takes no offence at a large image.
        part = image.resize(windows.size_of(window), Image.Resampling.NEAREST, window)
        return np.atleast_3d(np.asarray(part.convert(mode))).astype(np.uint8, copy=False)

    fields |= {"white": 1 if mode == "1" else 255, "alpha": STRAIGHT if "A" in mode else None}
    return Raster(image.size, len(mode), np.dtype(np.uint8), read, picture=image, **fields)


def white_of(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def check_decodable(size: Size, fix: str) -> None:
    """Refuses a size that is too large to be held whole."""
    if math.prod(size) > MOST_PIXELS_DECODED:
        raise UnreadableImageError(
            f"is {size[0]:,} by {size[1]:,}, more than the limit of {MOST_PIXELS_DECODED:,} pixels "
            f"for an image that is held whole; {fix}"
        )
