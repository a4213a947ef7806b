"""The experiment of a classifier that scans every pixel, one tile at a time."""

import math
from collections.abc import Iterator

from official_revnet.data.census import Census
from official_revnet.data.recipes import classifiers, recipe
from official_revnet.data.recipes.recipe_options import RecipeOptions
from official_revnet.data.recipes.schedules import ADAM, Schedule
from official_revnet.data.survey import Survey
from official_revnet.errors import UsageError
from official_revnet.labels.base import LabelKind

_MOST_PIXELS_OF_A_SMALL_IMAGE = 2**20
# With three times this rate on two images, `best` wiped out ImageNet's features.
_FOR_SMALL_IMAGES = Schedule(4, 10, ADAM, 0.0001)
# An epoch takes long, and the fitted head has done most of the work.
_FOR_LARGE_IMAGES = _FOR_SMALL_IMAGES._replace(epochs=2, fewest_steps=20)


class TiledClassifier(classifiers.Classifier):
    def __init__(self, data: Survey, options: RecipeOptions, labels: LabelKind) -> None:
        if not options.fine_tunes:
            raise UsageError(
                "A classifier with --tile_size needs frozen norms, and so trained weights. Add "
                "--pretrained. Or first train on small images, without --tile_size, and then "
                "prepare again with --init=MODEL_DIR."
            )
        super().__init__(data, options, labels)
        self.backbone_options.pop("backprop", None)

    def input_size(self, census: Census) -> list[int]:
        return census.largest

    def describe_input(self, census: Census) -> str:
        height, width = census.largest
        return (
            f"Each image keeps its own size, which is up to {height} pixels high and {width} wide."
        )

    def describe_sizes(self, census: Census) -> Iterator[str]:
        yield (
            f"The network scans every pixel in tiles of {self._options.tile_size}, and judges by "
            "each class's best places, which suits a small finding. Training takes the average "
            "of all places instead, if its first scan shows that this does much better."
        )
        if census.originals:
            yield (
                f"{len(census.originals):,} large images are not copied. Training reads their own "
                "files, so leave those where they are."
            )

    def describe_augmentation(self) -> str:
        if self._options.no_mirror:
            return "Training neither turns nor mirrors the images."
        return (
            "Training turns and mirrors the images. If their orientation matters, prepare with "
            "--no_mirror."
        )

    def _fine_tune(self, is_large: bool) -> Schedule:
        task, revnet = self._task, self.backbone_options
        revnet.pop("stochastic_depth_drop_rate", None)
        revnet |= {"tile_size": self._options.tile_size, "bn_trainable": False}
        if not self._options.init:
            revnet |= recipe.FROZEN_AND_PUBLISHED
        turns = not self._options.no_mirror
        task["model"].update(scans=True, pooling="best", fits_head=True, may_average=True)
        task["model"]["turns_images"] = turns
        task["train_data"] = {"aug_crop": False, "aug_rand_hflip": True}
        task["validation_data"] = {"aug_crop": False}
        # A fitted head is surer than smoothing allows, and would be talked down.
        task["losses"]["label_smoothing"] = 0.0
        are_small = math.prod(self._data.size) <= _MOST_PIXELS_OF_A_SMALL_IMAGE
        schedule = _FOR_SMALL_IMAGES if are_small else _FOR_LARGE_IMAGES
        return schedule._replace(batch=min(self._data.training_images, schedule.batch))
