"""Reads the arrays that a model is given from Python."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.images import rasters
from official_revnet.images.pixel_scale import Pixels

_MOST_CHANNELS = 4
_CHANNELS_LAST = "move them last, with `np.moveaxis(image, 0, -1)`"


def as_several(images: Any, pixels: Pixels) -> Iterable[Any]:
    """Returns one image in a list, and several as they are."""
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    shape = tuple(getattr(images, "shape", ()))
    # With one channel, both readings give the same image.
    if _may_have_channels_first(shape, pixels) and shape[0] > 1:
        raise InputError(
            f"An array of shape {shape} may be one image with its channels first, or {shape[0]} "
            f"grey images. If those are channels, {_CHANNELS_LAST}. If not, give `list(images)`."
        )
    return [images] if _is_one_image(shape, pixels) else images


def to_raster(array: np.ndarray, pixels: Pixels) -> rasters.Raster:
    """Returns the array as `image_files.open_raster` would return a file of it."""
    if _may_have_channels_first(array.shape, pixels):
        raise UnreadableImageError(
            f"has the shape {array.shape}, with its channels first; {_CHANNELS_LAST}"
        )
    # Without a range, nothing tells whether such numbers run to 255 or to 65,535.
    is_scaled = pixels.stated_range and array.dtype.kind in "ui"
    has_values = array.dtype in (np.uint8, np.uint16) or array.dtype.kind == "f" or is_scaled
    if not (has_values and _is_one_image(array.shape, pixels) and array.size):
        raise UnreadableImageError(
            f"is {array.dtype} of shape {array.shape}; give uint8 values from 0 to 255, or values "
            "like the training images', shaped [height, width] or [height, width, channels]"
        )
    return rasters.of_array(array, is_alpha_possible=array.shape[2:] != (pixels.band_count,))


def _is_one_image(shape: tuple[int, ...], pixels: Pixels) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and _may_be_channels(shape[-1], pixels))


def _may_have_channels_first(shape: tuple[int, ...], pixels: Pixels) -> bool:
    starts_so = len(shape) == 3 and shape[0] in (1, 3, 4, pixels.band_count)
    return starts_so and not _may_be_channels(shape[-1], pixels)


def _may_be_channels(length: int, pixels: Pixels) -> bool:
    return length <= _MOST_CHANNELS or length == pixels.band_count
