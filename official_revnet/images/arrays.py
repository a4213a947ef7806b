"""Reads the arrays that a model is given from Python."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.images import pixel_scale

_MOST_CHANNELS = 4
_CHANNELS_LAST = "move them last, with `np.moveaxis(image, 0, -1)`"


def as_several(images: Any) -> Iterable[Any]:
    """Returns one image in a list, and several as they are."""
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    shape = tuple(getattr(images, "shape", ()))
    # With one channel, both readings give the same image.
    if _may_have_channels_first(shape) and shape[0] > 1:
        raise InputError(
            f"An array of shape {shape} may be one image with its channels first, or {shape[0]} "
            f"grey images. If those are channels, {_CHANNELS_LAST}. If not, give `list(images)`."
        )
    return [images] if _is_one_image(shape) else images


def to_image(array: np.ndarray) -> Image.Image:
    """Returns the array as `image_files.load` would return a file of it."""
    if _may_have_channels_first(array.shape):
        raise UnreadableImageError(
            f"has the shape {array.shape}, with its channels first; {_CHANNELS_LAST}"
        )
    if array.dtype not in (np.uint8, np.uint16) or not _is_one_image(array.shape) or not array.size:
        raise UnreadableImageError(
            f"is {array.dtype} of shape {array.shape}; give uint8 values from 0 to 255, or a "
            "sensor's uint16, shaped [height, width] or [height, width, channels]"
        )
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if array.dtype == np.uint8 or array.ndim == 2:
        return Image.fromarray(array)
    if array.shape[2] == 2:  # Grey and alpha.
        array = array[..., [0, 0, 0, 1]]
    image = Image.fromarray((array >> 8).astype(np.uint8))
    image.info[pixel_scale.DEEP_COLOURS] = array[..., :3]
    return image


def _is_one_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] <= _MOST_CHANNELS)


def _may_have_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[-1] > _MOST_CHANNELS
