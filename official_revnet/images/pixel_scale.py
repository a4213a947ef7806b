"""Says how a data set's values become 8-bit RGB, alike for training and for prediction.

Sensors use only a part of their files' range, and put infrared where a viewer expects transparency.
One file cannot show that, so `prepare` decides for the whole data set. Runs and exports keep it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.images import pixel_ranges, rasters
from official_revnet.images.pixel_ranges import Range
from official_revnet.images.rasters import Raster

ALPHA, IGNORED = "alpha", "ignored"
_FULL_DEPTH = 16
_LEAST_OPAQUE = 250
_MOST_CLIPPED = 0.01

Warn = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Pixels:
    """How to read the images of one data set.

    Attributes:
      range: The values that become black and white, in an image that is not of 8 bits.
      scales_8_bits: Whether `range` is for those too. Otherwise they are never scaled.
      bits: What earlier releases stored in place of `range`: 2**bits - 1 is white. With neither,
        65,535 is, and in floats 1.
      bands: The one or three that are read, counted from 1. By default the first three.
      band_count: How many the images have, unless they are grey or RGB, with any opacity.
      fourth_band: `alpha` lays an image on white. `ignored` keeps the colours as they are.
      downsample: How many times smaller than its file an image is read.
    """

    range: Range | None = None
    scales_8_bits: bool = False
    bits: int | None = None
    bands: tuple[int, ...] | None = None
    band_count: int | None = None
    fourth_band: str = ALPHA
    downsample: int = 1

    def __post_init__(self) -> None:
        if self.bits not in (None, *range(8, 17)) or self.fourth_band not in (ALPHA, IGNORED):
            raise InputError(f"{self} is not known to this version. Upgrade official_revnet.")
        for name in ("range", "bands"):  # JSON gives lists.
            object.__setattr__(self, name, getattr(self, name) and tuple(getattr(self, name)))

    @property
    def stated_range(self) -> Range | None:
        """The range, if the data set had one of its own."""
        return self.range or ((0, 2**self.bits - 1) if self.bits else None)

    @property
    def changes_8_bits(self) -> bool:
        """Whether an ordinary photo gets other colours."""
        return bool(self.bands or self.scales_8_bits)

    def range_for(self, dtype: np.dtype) -> Range | None:
        """Returns the values of this type that become black and white, if they are scaled."""
        if dtype == np.uint8:
            return self.range if self.scales_8_bits else None
        if dtype.kind == "f":
            return self.range or (0, 1)
        return self.stated_range or (0, 2**_FULL_DEPTH - 1)

    def bands_of(self, raster: Raster) -> list[int]:
        """Returns the bands to read, counted from 0. Two become red and green."""
        count = raster.bands if raster.palette is None else 3
        colours = count - bool(raster.alpha)
        if not self.bands or (colours == 1 and max(self.bands) <= 3):
            return [*range(min(colours, 3))]
        if max(self.bands) > count:
            raise UnreadableImageError(
                f"has no band {max(self.bands)}, only {count}; give an image with all its bands"
            )
        return [each - 1 for each in self.bands]

    def uses_alpha(self, raster: Raster) -> bool:
        is_measured = raster.bands == 4 and (self.fourth_band == IGNORED or 4 in (self.bands or ()))
        return bool(raster.alpha) and not is_measured


def convert(values: np.ndarray, raster: Raster, pixels: Pixels) -> Image.Image:
    """Returns values of the raster in 8-bit RGB. Those that stand for no data are black."""
    alpha = opacity(values, raster) if pixels.uses_alpha(raster) else None
    white = raster.white
    if raster.palette is not None:
        values, white = raster.palette[values[..., 0]], 255
        alpha = Image.fromarray(values[..., 3]) if raster.palette[:, 3].min() < 255 else None
    colours = _take(values, pixels.bands_of(raster))
    if (limits := pixels.range_for(colours.dtype)) or white < 255:
        missing = raster.is_missing(colours)
        colours = _scaled(colours, limits or (0, white))
        colours[missing & bool(limits)] = 0
    if colours.shape[2] == 2:
        colours = np.pad(colours, [(0, 0), (0, 0), (0, 1)])
    image = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0]).convert("RGB")
    if alpha is None:
        return image
    mode = "RGBa" if raster.alpha == rasters.PREMULTIPLIED else "RGBA"
    return _on_white(Image.merge(mode, [*image.split(), alpha]))


def is_rgb_already(raster: Raster, pixels: Pixels) -> bool:
    """Says whether `convert` would only copy the values, which takes longer than decoding them."""
    is_plain = (raster.bands, raster.white, raster.dtype) == (3, 255, np.uint8)
    return is_plain and not pixels.changes_8_bits


def convert_picture(image: Image.Image, pixels: Pixels) -> Image.Image:
    """Does as `convert`, but faster, for a picture whose colours stay as they are."""
    if image.has_transparency_data and not (image.mode == "RGBA" and pixels.fourth_band == IGNORED):
        return _on_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def check(raster: Raster, pixels: Pixels, warn: Warn) -> None:
    """Tells `warn` if `pixels` does not seem to suit the image, or refuses it if that is sure."""
    bands, stated = pixels.bands_of(raster), pixels.stated_range
    if pixels.band_count and raster.bands not in (1, 3, pixels.band_count):
        warn(f"has {raster.bands} bands, not {pixels.band_count}, so the wrong ones may be read")
    if pixels.uses_alpha(raster) and not has_transparency(raster):
        warn("is hardly opaque, so it fades to white; if that is wrong, save it as RGB")
    if raster.is_deep:
        parts = np.concatenate(measured_values(raster, bands))
        _check_scale(parts, pixels, warn)
    elif raster.picture and stated and _may_be_upper_half(raster.picture, stated[1]):
        warn("is nearly black in 8 bits; if its file has 16, give the file's path")


def measured_values(raster: Raster, bands: list[int]) -> list[np.ndarray]:
    """Returns the values in these bands of each sampled window, without those for no data."""
    parts = (_take(each, bands) for each in raster.samples())
    return [each[~raster.is_missing(each) & np.isfinite(each)] for each in parts]


def opacity(values: np.ndarray, raster: Raster) -> Image.Image:
    return Image.fromarray(_scaled(values[..., -1], (0, raster.white)))


def has_transparency(raster: Raster) -> bool:
    """Says whether the last band is mostly clear or opaque, as a measured one is not."""
    counts = np.sum([opacity(each, raster).histogram() for each in raster.samples()], 0)
    opaque = counts[_LEAST_OPAQUE:].sum()
    return bool(opaque > 0 and 2 * (counts[0] + opaque) >= counts.sum())


def _may_be_upper_half(picture: Image.Image, white: float) -> bool:
    """Says whether it is as dark as the upper 8 bits of a colour, which are all that PIL keeps."""
    return 2**8 <= white < 2**14 and 0 < np.max(picture.getextrema()) <= white // 2**8


def _take(values: np.ndarray, bands: list[int]) -> np.ndarray:
    return values if bands == [*range(values.shape[2])] else values[..., bands]


def _on_white(image: Image.Image) -> Image.Image:
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _scaled(values: np.ndarray, limits: Range) -> np.ndarray:
    low, high = limits
    levels = np.clip(values.astype(np.result_type(values.dtype, np.float32)), low, high)
    levels -= low
    levels *= 255 / (high - low)
    return np.nan_to_num(levels, copy=False).round(out=levels).astype(np.uint8)


def _check_scale(values: np.ndarray, pixels: Pixels, warn: Warn) -> None:
    limits = pixels.range_for(values.dtype)
    assert limits
    low, high = limits
    most = high if values.dtype.kind == "f" else 2**_FULL_DEPTH - 1
    if not pixels.range and values.size and not (values.min() >= 0 and values.max() <= most):
        raise UnreadableImageError(
            f"has values outside 0 to {most:,}, and the model has no range for them; scale it to "
            "8 bits, as the training images were"
        )
    if not (values := pixel_ranges.without_fillers(values)).size:
        return
    least, peak, white = (pixel_ranges.to_text(x) for x in (values.min(), values.max(), high))
    fix = "scale it to that range, or to 8 bits"
    # Where the scale is known, a dark image is only dark. Where it is not, 14 bits are suspect.
    is_known = pixels.stated_range or values.dtype.kind == "f"
    if float(values.max()) - low <= (high - low) / (32 if is_known else 4):
        warn(
            f"has values only up to {peak} where {white} is white, so it is read as very dark; "
            + fix
        )
    elif np.mean(values > high) > _MOST_CLIPPED:
        warn(f"has values up to {peak} where {white} is white, so its bright parts are lost; {fix}")
    elif np.mean(values < low) > _MOST_CLIPPED:
        black = pixel_ranges.to_text(low)
        warn(
            f"has values down to {least} where {black} is black, so its dark parts are lost; {fix}"
        )
