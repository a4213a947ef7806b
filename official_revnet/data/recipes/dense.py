"""What the experiments of detectors and segmenters share.

With a `tile_size`, they train on crops of the images at their own resolution.
"""

import abc
import dataclasses
import math
from collections.abc import Iterator

from official_revnet import batches
from official_revnet.data import survey
from official_revnet.data.census import Census
from official_revnet.data.recipes import recipe
from official_revnet.data.recipes.recipe_options import Config, RecipeOptions
from official_revnet.data.recipes.schedules import ADAM, Schedule
from official_revnet.data.survey import Survey
from official_revnet.errors import UsageError
from official_revnet.images.size_limit import SizeLimit
from official_revnet.tiling import pieces

_SMALLEST_TILE = 64
# Neighbouring pieces lie in one file, so a batch is drawn from many files.
_FILES_READ_AT_ONCE = 16
# The recipes aim at 16 pixels for the small objects, before they round the input's size.
_SIDE_OF_A_LOST_OBJECT = 14


class Dense(recipe.Recipe):
    """`zoom` is the least and the most by which training scales a whole image."""

    zoom: tuple[float, float]

    def __init__(self, data: Survey, options: RecipeOptions) -> None:
        if not options.tile_size:
            super().__init__(data, options)
            return
        of_tiles = dataclasses.replace(options, image_size=options.tile_size)
        super().__init__(_survey_tiles(data, options.tile_size), of_tiles)
        self._task["tile_size"] = self.crop_size = self._size[0]
        self._task["allow_image_summary"] = False  # TensorBoard would show single tiles.
        self._task["train_data"]["cycle_length"] = _FILES_READ_AT_ONCE
        # The parser first scales a piece to the input's size. These scale it back, and zoom.
        self._augmentation["aug_scale_min"] = round(pieces.SIDE * pieces.LEAST_ZOOM, 4)
        self._augmentation["aug_scale_max"] = round(pieces.SIDE * pieces.MOST_ZOOM, 4)
        # One epoch's crops overlap, so fewer epochs show a pixel as often.
        epochs = round(self._schedule.epochs * pieces.MIDDLE**2)
        self._schedule = self._schedule._replace(epochs=epochs)

    def size_limit(self) -> SizeLimit:
        height, width = (math.ceil(side * self.zoom[1]) for side in self._size)
        return SizeLimit(height, width)

    def describe_sizes(self, census: Census) -> Iterator[str]:
        sides = self._object_sides(census)
        if self.crop_size:
            yield (
                f"Every pixel is kept. An epoch takes {census.pieces:,} crops that cover the "
                f"training images, and evaluation and prediction work in tiles of {self.crop_size}."
            )
            if sides and sides.median > self.crop_size:
                yield (
                    f"Warning: the median object is {sides.median:.0f} pixels across, so no crop "
                    "shows it whole. Raise --tile_size, or leave it out."
                )
            return
        factor, lines = self._describe_shrinking()
        yield from lines
        if lines and sides:
            yield (
                f"The median object goes from {sides.median:.0f} to {sides.median / factor:.0f} "
                f"pixels across, and the smallest 5% from {sides.small:.0f} to "
                f"{sides.small / factor:.0f}."
            )
            if sides.small / factor < _SIDE_OF_A_LOST_OBJECT:
                yield "Objects so small are often lost. To keep every pixel, add --tile_size=512."

    @abc.abstractmethod
    def _network(self) -> Config:
        """Returns the `task:` block."""

    def _object_sides(self, census: Census) -> survey.ObjectSides | None:
        return self._data.objects

    def _design(self) -> tuple[Config, Schedule]:
        plan = Schedule(16, 36, ADAM, 0.0005) if self._is_large else Schedule(8, 60, ADAM, 0.002)
        return self._network(), plan

    def _fine_tune(self, is_large: bool) -> Schedule:
        batch, revnet = self._schedule.batch, self.backbone_options
        if is_too_small := batch < batches.SMALLEST_FOR_NORMS:
            if not self._options.init:
                revnet |= recipe.FROZEN_AND_PUBLISHED
            elif revnet.get("layout") != "rewired":
                # A rewired run keeps its norms as they were. Frozen ones train it less well, and
                # the published layout would change the features that it has learnt.
                revnet["bn_trainable"] = False
        rate = 0.0003 if is_large else 0.002
        if is_too_small or revnet.get("bn_trainable") is False:
            rate = batches.RATE_FOR_TOO_FEW_IMAGES
        return Schedule(batch, 12 if is_large else 60, ADAM, rate)

    def _describe_zoom(self) -> str:
        if self.crop_size:
            zoom = f"{pieces.LEAST_ZOOM} to {pieces.MOST_ZOOM}"
            return f"Training moves each crop, and scales it by {zoom}."
        return "Training scales each image by {:g} to {:g}.".format(*self.zoom)


def _survey_tiles(data: Survey, tile_size: int) -> Survey:
    """Describes the data as if its tiles were its images."""
    if tile_size < _SMALLEST_TILE:
        raise UsageError(f"--tile_size is {tile_size}. Give at least {_SMALLEST_TILE} pixels.")
    count = math.ceil(data.training_images * max(math.prod(data.size) / tile_size**2, 1))
    small, large = (min(side / tile_size, 1) for side in (data.objects.small, data.objects.large))
    return dataclasses.replace(
        data, training_images=count, size=(tile_size, tile_size), small_box=small, large_box=large
    )
