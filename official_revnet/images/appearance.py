"""Notices an image that shows nothing once it is 8-bit RGB, or that is no photo."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from official_revnet import errors
from official_revnet.images import image_files, pixel_scale
from official_revnet.images.image_sources import ImageSource

BLACK, WHITE, FAINT, FLAT = "black", "white", "faint", "flat"
_NEAR = 16
_NEARLY_ALL = 0.999
_SAMPLED_PLACES = [((x + 0.5) / 8, (y + 0.5) / 8) for y in range(8) for x in range(8)]
_COLOURS_OF_A_FLAT_IMAGE, _COLOURS_OF_A_MASK = 8, 64
# Smoothing and JPEG blur a mask's edges, but leave the rest at or near black and white.
_JPEG_MARGIN, _LEAST_SHARE_BLACK_OR_WHITE = 24, 0.9


def judge(image: ImageSource) -> str | None:
    """Returns what is odd about an image, if anything."""
    rgb = image.sample()
    if not _has_contrast_in_a_sample(rgb):
        counts = rgb.convert("L").histogram()
        most = _NEARLY_ALL * sum(counts)
        if sum(counts[:_NEAR]) >= most:
            return BLACK
        if sum(counts[-_NEAR:]) >= most:
            return WHITE
        if image.is_deep and any(sum(counts[low : low + _NEAR // 2]) >= most for low in range(256)):
            return FAINT
    return FLAT if image.is_lossless and rgb.getcolors(_COLOURS_OF_A_FLAT_IMAGE) else None


def _has_contrast_in_a_sample(rgb: Image.Image) -> bool:
    """Compares a few pixels' brightness. That clears most images, at little of the cost of all."""
    pixels: Any = rgb.load()
    (width, height), darkest, brightest = rgb.size, 255.0, 0.0
    for across, down in _SAMPLED_PLACES:
        red, green, blue = pixels[int(across * width), int(down * height)]
        grey = 0.299 * red + 0.587 * green + 0.114 * blue
        darkest, brightest = min(darkest, grey), max(brightest, grey)
        if brightest - darkest >= _NEAR:
            return True
    return False


def is_like_a_mask(path: Path) -> bool:
    """Says whether an image has few colours, or is nearly all black and white."""
    try:
        raster = image_files.open_raster(path, pages_are_bands=True)
        if not (image := raster.picture):
            values = np.vstack([*raster.samples()])
            if raster.is_deep:
                return len(np.unique(values)) <= _COLOURS_OF_A_MASK
            image = pixel_scale.convert(values, raster, pixel_scale.Pixels())
    except errors.UnreadableImageError:
        return False
    is_jpeg = not raster.is_lossless
    if not is_jpeg and image.convert("RGBA").getcolors(_COLOURS_OF_A_MASK):
        return True
    counts, margin = image.convert("L").histogram(), _JPEG_MARGIN if is_jpeg else 1
    return sum(counts[:margin]) + sum(counts[-margin:]) >= _LEAST_SHARE_BLACK_OR_WHITE * sum(counts)
