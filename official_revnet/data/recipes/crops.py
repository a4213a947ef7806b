"""Fits a detector or a segmenter to crops of the images at their own resolution."""

import dataclasses
import math

from official_revnet.data import pieces
from official_revnet.data.recipes.wishes import Config
from official_revnet.data.survey import Survey
from official_revnet.errors import UsageError

_SMALLEST_TILE = 64
# Neighbouring pieces lie in one file, so a batch is drawn from many files.
_FILES_READ_AT_ONCE = 16


def survey_tiles(data: Survey, tile_size: int) -> Survey:
    """Describes the data as if its tiles were its images."""
    if tile_size < _SMALLEST_TILE:
        raise UsageError(f"--tile_size is {tile_size}. Give at least {_SMALLEST_TILE} pixels.")
    count = math.ceil(data.training_images * max(math.prod(data.size) / tile_size**2, 1))
    small, large = (
        min(pixels / tile_size, 1) for pixels in (data.objects.small, data.objects.large)
    )
    return dataclasses.replace(
        data, training_images=count, size=(tile_size, tile_size), small_box=small, large_box=large
    )


def fit_for_crops(task: Config, augmentation: Config) -> None:
    """Changes a `task:` block that has a square input, and its `augmentation` settings."""
    task["tile_size"] = task["model"]["input_size"][0]
    task["allow_image_summary"] = False  # TensorBoard would show single tiles.
    task["train_data"]["cycle_length"] = _FILES_READ_AT_ONCE
    # The parser first scales a piece to the input's size. These scale it back, and zoom.
    augmentation["aug_scale_min"] = round(pieces.SIDE * pieces.LEAST_ZOOM, 4)
    augmentation["aug_scale_max"] = round(pieces.SIDE * pieces.MOST_ZOOM, 4)


def count_epochs(epochs_of_images: int) -> int:
    """Returns the epochs of crops that show a pixel as often. One epoch's crops overlap."""
    return round(epochs_of_images * pieces.MIDDLE**2)
