"""Says how a data set's pixels become 8-bit RGB, alike for training and for prediction.

Sensors put 10, 12 or 14 bits in 16-bit files, and infrared where a viewer expects transparency. One
file cannot show that, so `prepare` decides for the whole data set, and runs and exports keep it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image

from official_revnet.errors import InputError, UnreadableImageError

ALPHA, IGNORED = "alpha", "ignored"
# The key, in an image's `info`, of the 16-bit colours of which Pillow keeps only the upper half.
DEEP_COLOURS = "deep_colours"
_FULL_DEPTH = 16
_LEAST_OPAQUE = 250
_MOST_CLIPPED = 0.01

Warn = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Pixels:
    """How to read the images of one data set.

    Attributes:
      bits: How many bits of a 16-bit image are in use, so that 2**bits - 1 is white. None if the
        data had no such image; all 16 then count. Images of 8 bits are never scaled.
      fourth_band: `alpha` lays an image on white. `ignored` keeps the colours as they are.
    """

    bits: int | None = None
    fourth_band: str = ALPHA

    def __post_init__(self) -> None:
        if self.bits not in (None, *range(8, 17)) or self.fourth_band not in (ALPHA, IGNORED):
            raise InputError(f"{self} is not known to this version. Upgrade official_revnet.")


def deep_values(image: Image.Image) -> np.ndarray | None:
    """Returns the whole numbers of an image that has more than 8 bits a band, or else None."""
    return np.asarray(image) if image.mode.startswith("I") else image.info.get(DEEP_COLOURS)


def is_transparency(band: Image.Image) -> bool:
    """Says whether a fourth band is mostly clear or opaque, as a measured one is not."""
    counts = band.histogram()
    opaque = sum(counts[_LEAST_OPAQUE:])
    return opaque > 0 and 2 * (counts[0] + opaque) >= sum(counts)


def convert(image: Image.Image, pixels: Pixels, warn: Warn) -> Image.Image:
    """Returns the image in 8-bit RGB, and tells `warn` if `pixels` does not seem to suit it."""
    if image.mode == "F":
        image = Image.fromarray(_scaled(_checked(np.asarray(image), 1), 1))
    elif (values := deep_values(image)) is not None:
        white = 2 ** (pixels.bits or _FULL_DEPTH) - 1
        _check_scale(_checked(values, 2**_FULL_DEPTH - 1), white, pixels.bits is not None, warn)
        if values.ndim == 2:
            image = Image.fromarray(_scaled(values, white))
        elif white < 2**_FULL_DEPTH - 1:
            fourth = image.split()[3:]
            bands = Image.fromarray(_scaled(values, white)).split()
            image = Image.merge(image.mode, [*bands, *fourth])
    elif (pixels.bits or 0) > 8 and 0 < np.asarray(image).max() < 2 ** ((pixels.bits or 0) - 10):
        warn("is nearly black in 8 bits; if its file has 16, give the file's path")
    if image.mode == "RGBA" and pixels.fourth_band == IGNORED:
        return image.convert("RGB")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if not is_transparency(image.getchannel("A")):
            warn("is hardly opaque, so it fades to white; if that is wrong, save it as RGB")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _checked(values: np.ndarray, most: int) -> np.ndarray:
    if not (values.min() >= 0 and values.max() <= most):
        raise UnreadableImageError(f"has values outside 0 to {most}; save it in 8 or 16 bits")
    return values


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    return np.round(np.minimum(values, white) * np.float32(255 / white)).astype(np.uint8)


def _check_scale(values: np.ndarray, white: int, is_stated: bool, warn: Warn) -> None:
    peak = int(values.max())
    # Where the scale is known, a dark image is only dark. Where it is not, 14 bits are suspect.
    if 0 < peak <= white // (32 if is_stated else 4):
        warn(
            f"has values only up to {peak:,} where {white:,} is white, so it is read as very dark; "
            "scale it to that range, or to 8 bits"
        )
    elif peak > white and np.mean(values > white) > _MOST_CLIPPED:
        warn(
            f"has values up to {peak:,} where {white:,} is white, so its bright parts are lost; "
            "scale it to that range, or to 8 bits"
        )
